import numpy as np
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
