import numpy as np
import pytest

from sb3_silfd.replay.store import PinnedStore

TEMPLATE = {"x": np.zeros(0, np.int64)}


def test_matches_a_list_through_many_wraps_and_reloads(tmp_path):
    rng = np.random.default_rng(0)
    store, appended = PinnedStore(TEMPLATE, 10, [{"x": np.array([-1, -2])}, {"x": np.array([-3])}]), []
    for _ in range(30):
        new = np.arange(rng.integers(1, 14)) + len(appended)
        indices = store.append({"x": new})
        appended += new.tolist()
        assert store.columns["x"][indices].tolist() == new[-10:].tolist()
        store.save(tmp_path / "buffer", "test", {"extra": new})
        store, extras = PinnedStore.load(tmp_path / "buffer", "test", TEMPLATE)
        assert np.array_equal(extras["extra"], new)
        assert store.columns["x"][:3].tolist() == [-1, -2, -3]
        assert store.columns["x"][store.ring_rows(np.array(appended[-10:]))].tolist() == appended[-10:]
        assert len(store) == 3 + len(appended[-10:])


def test_refuses_other_files(tmp_path):
    path = tmp_path / "buffer.pkl"
    PinnedStore(TEMPLATE, 4).save(path, "test", {})
    with pytest.raises(ValueError, match="kind 'other', got 'test'"):
        PinnedStore.load(path, "other", TEMPLATE)
    with pytest.raises(ValueError, match="another env"):
        PinnedStore.load(path, "test", {"x": np.zeros((0, 2))})
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"buffer\.pkl"):
        PinnedStore.load(path, "test", TEMPLATE)
