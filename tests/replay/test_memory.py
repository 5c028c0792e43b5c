"""Images are held once: when a model takes them, and when its buffer is saved and loaded."""

import tracemalloc

import numpy as np
import pytest
from stable_baselines3.common.envs import FakeImageEnv

from sb3_silfd import DQfD, SILfD

N_EPISODES, N_STEPS, SHAPE = 10, 200, (84, 84, 3)
SIZE = N_EPISODES * N_STEPS * np.prod(SHAPE)
SMALL = {"features_extractor_kwargs": {"features_dim": 4}, "net_arch": []}


def episodes(n_episodes):
    return [
        {"observations": np.full((N_STEPS + 1, *SHAPE), n, np.uint8), "actions": [1] * N_STEPS, "rewards": np.ones(N_STEPS)}
        for n in range(n_episodes)
    ]


def peak(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / SIZE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("algorithm", "kwargs"), [(DQfD, {"buffer_size": 10}), (SILfD, {"n_steps": 64, "sil_kwargs": {"buffer_size": 10}})]
)
def test_images_are_held_once(algorithm, kwargs, tmp_path):
    env, models = FakeImageEnv(6, *SHAPE), []

    def build(n_episodes):
        models.append(algorithm("CnnPolicy", env, episodes(n_episodes), policy_kwargs=SMALL, **kwargs))

    build(1)
    assert 1 < peak(lambda: build(N_EPISODES)) < 1.3
    assert peak(lambda: models[1].save_replay_buffer(tmp_path / "buffer")) < 0.3
    assert peak(lambda: models[0].load_replay_buffer(tmp_path / "buffer")) < 1.3
    assert models[0].demo_store.obs(models[0].demo_store.starts)[:, 0, 0, 0].tolist() == list(range(N_EPISODES))
