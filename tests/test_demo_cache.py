import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.envs.cache import cache_dir, cached_demos


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_SILFD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def recorder(reward=1.0, seconds=0.0):
    def record():
        time.sleep(seconds)
        episode = {"observations": np.eye(3), "actions": np.arange(2), "rewards": np.full(2, reward), "terminated": True}
        return Demonstrations([episode])

    return Mock(side_effect=record)


def test_records_once():
    record = recorder()
    first, second = cached_demos("key", record), cached_demos("key", record)
    assert record.call_count == 1
    assert np.array_equal(first[0].observations, second[0].observations)
    assert second.returns.tolist() == [2.0]


def test_similar_keys_stay_apart_and_inside_the_cache(cache):
    keys = ["a/b", "a-b", "../a/b", "", "x" * 500 + "1", "x" * 500 + "2"]
    for reward, key in enumerate(keys):
        assert cached_demos(key, recorder(reward)).returns[0] == 2 * reward
    assert [path.parent for path in cache.parent.rglob("*.npz")] == [cache] * len(keys)


def test_callers_at_the_same_time_share_one_recording():
    record = recorder(seconds=0.2)
    with ThreadPoolExecutor(4) as pool:
        returns = list(pool.map(lambda _: cached_demos("key", record).returns[0], range(4)))
    assert (returns, record.call_count) == ([2.0] * 4, 1)


@pytest.mark.parametrize("n_bytes", [0, 200, -30])
def test_damaged_file_is_recorded_anew(cache, n_bytes):
    record = recorder()
    cached_demos("key", record)
    (path,) = cache.glob("*.npz")
    path.write_bytes(path.read_bytes()[:n_bytes])
    assert cached_demos("key", record).returns[0] == cached_demos("key", record).returns[0] == 2.0
    assert record.call_count == 2


def test_failed_recording_leaves_nothing_behind(cache):
    with pytest.raises(KeyboardInterrupt):
        cached_demos("key", Mock(side_effect=KeyboardInterrupt))
    assert not list(cache.glob("*.npz"))
    assert len(cached_demos("key", recorder())) == 1


def test_unwritable_cache_still_gives_the_demos(cache):
    cache.write_text("a file where the folder should be")
    with pytest.warns(UserWarning, match="SB3_SILFD_CACHE"):
        assert len(cached_demos("key", recorder())) == 1


def test_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SB3_SILFD_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_dir() == tmp_path / "sb3_silfd"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_dir() == Path.home() / ".cache" / "sb3_silfd"
