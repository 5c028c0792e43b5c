"""An exported file, run by onnxruntime alone on raw observations, must act as ``predict`` does behind the wrappers."""

import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecExtractDictObs, VecFrameStack, VecNormalize

from sb3_silfd import RLPD, SIL, DDPGfD, DecisionTransformer, Demonstrations, DQfD, SILfD
from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.rollout import roll_out
from sb3_silfd.common.export.writer import export_model

pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

VECTOR, IMAGE = spaces.Box(100, 103, (3,), np.float64), spaces.Box(0, 255, (36, 40, 3), np.uint8)
# The exporter calls a value of its own "linear".
MIXED = spaces.Dict(linear=spaces.Box(1e5, 1e5 + 1, (3,)), image=IMAGE)
BOX = spaces.Box(np.float32([-1, -5]), np.float32([0.1, 8]))


class Noise(gym.Env):
    """Random observations, rewards, masks and endings."""

    def __init__(self, observation_space, action_space, n_masks=0):
        self.observation_space, self.action_space = observation_space, action_space
        self.source = pickle.loads(pickle.dumps(observation_space))
        if n_masks:
            self.action_masks = lambda: np.arange(n_masks) != self.t % n_masks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.source.seed(int(self.np_random.integers(1000)))
        self.t = 0
        return self.source.sample(), {}

    def step(self, action):
        self.t += 1
        return self.source.sample(), self.np_random.normal(), self.t > self.np_random.integers(2, 9), False, {}


def noise(*args):
    return make_vec_env(lambda: Noise(*args), 3, seed=0)


def with_demos(algorithm, policy, env, **kwargs):
    def allowed(_):
        return int(np.argmax(task.action_masks())) if hasattr(task, "action_masks") else task.action_space.sample()

    task = env.unwrapped.envs[0].unwrapped
    return algorithm(policy, env, Demonstrations.record(task, allowed, 4, seed=0), seed=0, **kwargs)


CASES = {
    "scaled inputs, clipped actions": lambda: with_demos(SILfD, "MlpPolicy", noise(VECTOR, BOX), n_steps=64),
    "masks": lambda: SIL("MlpPolicy", noise(spaces.Discrete(9), spaces.MultiDiscrete([2, 3]), 5), base="maskable_ppo", seed=0),
    "bits": lambda: SIL("MlpPolicy", noise(spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(4)), base="a2c", seed=0),
    "dict behind all wrappers": lambda: with_demos(
        DDPGfD,
        "MultiInputPolicy",
        VecFrameStack(VecNormalize(noise(MIXED, BOX), norm_obs_keys=["linear"], clip_obs=1), 2),
        buffer_size=9,
    ),
    "sac base": lambda: with_demos(SILfD, "MlpPolicy", noise(VECTOR, BOX), base="sac", buffer_size=99),
    "q-values": lambda: with_demos(DQfD, "MlpPolicy", noise(VECTOR, spaces.Discrete(4))),
    "sac actor": lambda: with_demos(RLPD, "MlpPolicy", VecNormalize(noise(VECTOR, BOX)), buffer_size=9, n_critics=2),
    "lstm with squashed gSDE": lambda: RecurrentPPO(
        "MlpLstmPolicy",
        noise(spaces.Box(-1, 1, (3,)), BOX),
        use_sde=True,
        policy_kwargs={"n_lstm_layers": 2, "lstm_hidden_size": 8, "squash_output": True},
        seed=0,
    ),
    "lstm on a dict": lambda: with_demos(
        SILfD, "MultiInputLstmPolicy", noise(MIXED, spaces.Discrete(4)), n_steps=8, policy_kwargs={"lstm_hidden_size": 8}
    ),
    "transformer": lambda: with_demos(
        DecisionTransformer,
        "MlpPolicy",
        noise(VECTOR, spaces.Discrete(4), 4),
        policy_kwargs={"context_length": 3, "n_layers": 1},
    ),
}


def assert_acts_alike(model, path):
    env, view = model.get_env(), EnvView(model.get_env())
    driver, steps, expected = PolicyDriver(model, env), [], []
    act = driver.act

    def noting(obs, episode_starts, rewards, masks):
        raw = view.raw(obs) if view.normalizer is None else view.normalizer.get_original_obs()
        named = raw if isinstance(raw, dict) else {"observation": np.array(raw)}
        steps.append(({**named, "action_masks": masks, "rewards": np.float32(rewards)}, episode_starts))
        expected.append(act(obs, episode_starts=episode_starts, rewards=rewards, masks=masks))
        return expected[-1]

    driver.act = noting
    list(roll_out(env, driver, range(9)))
    assert len(np.unique(np.concatenate(expected), axis=0)) > 1
    path.with_suffix(".inputs").write_bytes(pickle.dumps(steps))
    subprocess.run([sys.executable, "-I", Path(__file__).with_name("onnx_replay.py"), path], check=True)
    three, one = pickle.loads(path.with_suffix(".outputs").read_bytes())
    assert three.dtype == env.action_space.dtype
    np.testing.assert_allclose(three, expected, atol=2e-4)
    np.testing.assert_allclose(one, np.array(expected)[:, :1], atol=2e-4)


def shaken(model):
    """With weights and statistics under which every input matters."""
    generator = th.Generator().manual_seed(0)
    with th.no_grad():
        for weights in model.policy.parameters():
            if weights.ndim > 1:
                weights.normal_(0, 1.5 * weights[0].numel() ** -0.5, generator=generator)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        list(roll_out(model.env, PolicyDriver(lambda _: BOX.low, model.env), range(6)))
        for statistics in EnvView(model.env)._statistics.values():
            statistics.var = np.full_like(statistics.var, 0.1)
        normalizer.training = False
    return model


@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_predict_does(case, tmp_path):
    model, path = shaken(CASES[case]()), tmp_path / "policy.onnx"
    generator = th.get_rng_state()
    model.export(path) if hasattr(model, "export") else export_model(model, path, model.env)
    assert th.equal(th.get_rng_state(), generator) and b"sb3_silfd" not in path.read_bytes()
    assert_acts_alike(model, path)


def test_a_model_without_its_env_still_takes_raw_images(tmp_path):
    model = shaken(
        SIL(
            "CnnPolicy",
            noise(IMAGE, BOX),
            n_steps=64,
            seed=0,
            policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}},
        )
    )
    model.save(tmp_path / "model")
    SIL.load(tmp_path / "model").export(tmp_path / "policy.onnx")
    assert_acts_alike(model, tmp_path / "policy.onnx")


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations if observations.sum() > 0 else -observations


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    SIL("MlpPolicy", VecNormalize(noise(VECTOR, BOX))).save(tmp_path / "model")
    for model, name in [
        (SIL.load(tmp_path / "model"), "VecNormalize"),
        (SIL("MlpPolicy", VecExtractDictObs(noise(MIXED, BOX), "linear")), "VecExtractDictObs"),
        (SIL("MlpPolicy", noise(VECTOR, BOX), policy_kwargs={"features_extractor_class": Branching}), "Branching"),
    ]:
        with pytest.raises(ValueError, match=f"Cannot export.*{name}"):
            model.export(tmp_path / "policy.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]
