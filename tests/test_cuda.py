"""Choosing a device, and moving between them. With `pytest --cuda`, these tests and all others run on the GPU."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_silfd import SILfD
from sb3_silfd.acting.archives import read_attributes
from tests.cue_env import Cue
from tests.test_contract import SIL, assert_updates_weights, build, class_of, each, make_env, steps, weights

pytestmark = pytest.mark.filterwarnings("ignore:Without `state`")
needs_gpu = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU, and pytest --cuda")
both_ways = pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])


@each()
@pytest.mark.parametrize("obs", ["vector", "image", "dict"])
def test_auto_leaves_plain_mlps_on_the_cpu(name, obs, always_suits_gpu, monkeypatch, tmp_path):
    always_suits_gpu.undo()
    suits_gpu = obs != "vector" or name in ("RLPD", "DecisionTransformer")
    expected = "cuda" if suits_gpu and th.cuda.is_available() else "cpu"
    if not suits_gpu:  # Without a GPU, any use of it would fail
        monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    task = make_env(name, obs)
    (model := build(name, task)).save(tmp_path / "model")
    assert read_attributes(tmp_path / "model")["_archive"]["auto_device"] == ("auto" if suits_gpu else "cpu")
    for each_model in (model, class_of(name).load(tmp_path / "model"), class_of(name).load(tmp_path / "model", task)):
        assert each_model.device.type == each_model.policy.device.type == expected


@needs_gpu
def test_auto_takes_the_gpu_for_an_extractor_of_the_users(always_suits_gpu, tmp_path):
    class Own(FlattenExtractor):
        pass

    always_suits_gpu.undo()
    model = SILfD("MlpPolicy", Cue(), Cue().demos(), policy_kwargs={"features_extractor_class": Own})
    model.save(tmp_path / "model")
    assert model.device.type == SILfD.load(tmp_path / "model", Cue()).device.type == "cuda"


def assert_goes_on_elsewhere(name, model, task, device, folder):
    model.learn(steps(name)).save(folder / "model")
    loaded = class_of(name).load(folder / "model", task, device, demos=None if name == "SIL" else task.demos())
    assert loaded.policy.device.type == device != model.policy.device.type
    assert weights(loaded).cpu().equal(weights(model).cpu())
    actions = [each_model.predict(task.cues[0], deterministic=True)[0] for each_model in (model, loaded)]
    np.testing.assert_allclose(*actions, atol=0.01)
    if hasattr(model, "save_replay_buffer"):
        model.save_replay_buffer(folder / "buffer")
        loaded.load_replay_buffer(folder / "buffer")
    for _ in range(2):
        assert_updates_weights(name, loaded, reset_num_timesteps=False)


@needs_gpu
@each()
@both_ways
@pytest.mark.parametrize("obs", ["vector", "dict"])
def test_training_goes_on_on_the_other_device(name, obs, first, second, tmp_path):
    task = make_env(name, obs)
    assert_goes_on_elsewhere(name, build(name, task, device=first).learn(steps(name)), task, second, tmp_path)


@needs_gpu
@both_ways
@pytest.mark.parametrize(
    ("policy", "task", "kwargs"),
    [
        ("MlpPolicy", Cue(), {"base": "a2c"}),
        ("MlpPolicy", Cue(action="box"), {"base": "trpo", "batch_size": 16}),
        ("MlpPolicy", Cue(masked=True), {"base": "maskable_ppo", **SIL}),
        ("MlpPolicy", Cue(action="box"), {"use_sde": True, **SIL}),
        ("MlpLstmPolicy", Cue(action="box"), SIL),
        ("MultiInputLstmPolicy", Cue("dict"), SIL),
    ],
    ids=["a2c", "trpo", "masks", "gSDE", "lstm", "lstm and cnn"],
)
def test_every_base_does_too(policy, task, kwargs, first, second, tmp_path):
    model = SILfD(
        policy, task, task.demos(), device=first, seed=0, **{"n_steps": 16, "sil_kwargs": SIL["sil_kwargs"], **kwargs}
    )
    assert_goes_on_elsewhere("SILfD", model, task, second, tmp_path)


@needs_gpu
@pytest.mark.parametrize(
    ("policy", "task", "kwargs"),
    [
        ("MlpPolicy", Cue(), {"n_steps": 128}),
        ("CnnPolicy", Cue("image"), {"n_steps": 128}),
        ("MlpLstmPolicy", Cue(), {"n_steps": 128}),
        ("MlpPolicy", Cue(action="box"), {"base": "sac", "warm_start_steps": 100}),
    ],
    ids=["mlp", "cnn", "lstm", "sac"],
)
def test_silfd_learns_on_the_gpu(policy, task, kwargs):
    model = SILfD(policy, task, task.demos(20), device="cuda", seed=0, **kwargs).learn(256)
    for cue, answer in zip(task.cues, task.answers, strict=True):
        np.testing.assert_allclose(model.predict(cue, deterministic=True)[0], answer, atol=0.4)
