"""Files written by other libraries, kept outside the repository."""

import json
from collections import Counter

import gymnasium as gym
import pytest
from gymnasium.envs.registration import load_env_creator

import sb3_silfd

SAMPLES = [
    "imitation_legacy_pendulum.npz",
    "sb2_expert_cartpole.npz",
    "imitation_cartpole",
    "imitation_mountaincar_no_rewards",
    "minari/mountaincar/mixed-v0",
    "minari/bitflip/dict-v0",
    "minari/bitflip/image-v0",
    "minari/fakeimage/jpeg-v0",
    "minari/taxi/masks-v0",
    "sb3_sac_pendulum_2envs.pkl",
    "d4rl_mountaincarcontinuous.hdf5",
    "robomimic_mountaincarcontinuous.hdf5",
    "steps_mountaincar.csv",
]


@pytest.fixture(params=SAMPLES)
def sample(request, shared_dir):
    for library in ("h5py", "minari", "pyarrow"):
        pytest.importorskip(library)
    expected = json.loads((shared_dir / "demo_files/expected.json").read_text())[request.param]
    env = load_env_creator(expected["env"])(**expected["env_kwargs"]) if ":" in expected["env"] else gym.make(expected["env"])
    return shared_dir / "demo_files" / request.param, env, expected


@pytest.mark.parametrize("with_env", [True, False])
def test_figures(sample, with_env):
    path, env, expected = sample
    demos = sb3_silfd.Demonstrations.load(path, env if with_env else None, allow_pickle=path.suffix == ".pkl")
    assert (len(demos), demos.n_steps) == (expected["episodes"], expected["steps"])
    assert (round(demos.returns.mean(), 4) if demos.has_rewards else None) == expected["mean_return"]
    assert demos.lengths.tolist() == expected.get("episode_lengths", demos.lengths.tolist())
    if not with_env and path.name == "imitation_cartpole":
        return  # Only the env can tell that its one longest episode was truncated.
    endings = Counter(episode.ending.replace("cut off", "unfinished") for episode in demos)
    assert endings == Counter({name: expected[f"{name}_episodes"] for name in ("terminated", "truncated", "unfinished")})


def test_trains(sample):
    path, env, expected = sample
    if isinstance(env.observation_space, gym.spaces.Dict):
        policy = "MultiInputPolicy"
    else:
        policy = "CnnPolicy" if len(env.observation_space.shape) == 3 else "MlpPolicy"
    kwargs = {"n_steps": 500, "batch_size": 250, "n_epochs": 1, "sil_kwargs": {"warm_start_steps": 10}, "seed": 0}
    if expected["mean_return"] is None:
        model = sb3_silfd.SILfIL(policy, env, demos=path, bc_steps=10, **kwargs)
    else:
        model = sb3_silfd.SILfD(policy, env, demos=path, allow_pickle=path.suffix == ".pkl", **kwargs)
    model.learn(1000)
    assert model.num_timesteps >= 1000 and all(weights.isfinite().all() for weights in model.policy.parameters())
