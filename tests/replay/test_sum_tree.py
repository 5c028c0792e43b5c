import numpy as np
import pytest

from sb3_silfd.replay.sum_tree import SumTree


class FixedDraws:
    def __init__(self, draws):
        self.draws = draws

    def random(self, n):
        return np.broadcast_to(self.draws, n).copy()


@pytest.mark.parametrize("size", [1, 7, 8, 9, 64, 65, 1000])
def test_matches_a_plain_array(size):
    rng = np.random.default_rng(size)
    tree, oracle = SumTree(size), np.zeros(size)
    for _ in range(30):
        indices = rng.integers(size, size=20)
        priorities = rng.integers(1, 9, size=20) * (rng.random(20) < 0.7)
        tree.update(indices, priorities)
        for index, priority in zip(indices, priorities, strict=True):
            oracle[index] = priority
        assert np.array_equal(tree.priorities, oracle)
        assert tree.total == oracle.sum()
        if oracle.any():
            draws = rng.random(16)
            masses = (np.arange(16) + draws) * oracle.sum() / 16
            assert np.array_equal(tree.sample(16, FixedDraws(draws)), oracle.cumsum().searchsorted(masses, side="right"))


@pytest.mark.parametrize("draw", [0.0, np.nextafter(1, 0)])
def test_extreme_draws_never_reach_a_zero_priority(draw):
    tree = SumTree(500)
    tree.update([17, 18, 300], [0.1, 1e-20, 0.7])
    assert set(tree.sample(3, FixedDraws(draw))) <= {17, 18, 300}


def test_total_returns_to_exactly_zero():
    tree = SumTree(100)
    tree.update(np.arange(100), np.random.default_rng(0).lognormal(0, 20, 100))
    tree.update(np.arange(100), np.zeros(100))
    assert tree.total == 0
    with pytest.raises(ValueError, match="every priority is 0"):
        tree.sample(1, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("index", "priority", "error"), [(10, 1, IndexError), (-1, 1, IndexError), (0, -1, ValueError), (0, np.nan, ValueError)]
)
def test_a_bad_update_changes_nothing(index, priority, error):
    tree = SumTree(10)
    with pytest.raises(error):
        tree.update([3, index], [1, priority])
    assert not tree.priorities.any()
