import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_silfd import Demonstrations


@pytest.fixture(scope="session")
def played():
    """Three MountainCar episodes with final observations: a success, a time-out and another success."""

    def push(observation):
        return 2 if observation[1] >= 0 else 0

    good = Demonstrations.record("MountainCar-v0", push, 2, seed=0)
    return good[:1] + Demonstrations.record("MountainCar-v0", lambda _: 1, 1, seed=0) + good[1:]


@pytest.fixture
def flat(played):
    """The same steps end to end, as D4RL has them."""
    ends = np.cumsum(played.lengths) - 1
    steps = np.arange(played.n_steps)
    return {
        "observations": np.concatenate([episode.observations[:-1] for episode in played]),
        "actions": np.concatenate([episode.actions for episode in played]),
        "rewards": np.concatenate([episode.rewards for episode in played]),
        "terminals": np.isin(steps, ends[[0, 2]]),
        "timeouts": steps == ends[1],
    }


@pytest.fixture
def frame(played, flat):
    """The same steps as a log with one row each."""
    columns = {"episode": np.repeat([0, 1, 2], played.lengths), "step": np.concatenate([range(n) for n in played.lengths])}
    columns |= {"obs_0": flat["observations"][:, 0], "obs_1": flat["observations"][:, 1], "action": flat["actions"]}
    return pd.DataFrame({**columns, "reward": flat["rewards"], "terminated": flat["terminals"], "truncated": flat["timeouts"]})


@pytest.fixture(scope="session")
def env_with():
    def make(observation_space, action_space):
        env = gym.Env()
        env.observation_space, env.action_space = observation_space, action_space
        return env

    return make


@pytest.fixture(scope="session")
def assert_same():
    def check(actual, expected, final_observations=True):
        assert [episode.ending for episode in actual] == [episode.ending for episode in expected]
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_equal(ours.observations, theirs.observations if final_observations else theirs.observations[:-1])
            np.testing.assert_equal(ours.actions, theirs.actions)
            np.testing.assert_equal(ours.rewards, theirs.rewards)
            np.testing.assert_equal(ours.action_masks, theirs.action_masks)

    return check
