import errno
import runpy
from pathlib import Path

import numba
import pytest

import sb3_silfd

SOURCE = "from sb3_silfd.utils.jit import njit\n\n@njit\ndef shifted(x):\n    return x + {shift}\n"


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Writes a module, and gives its function as a new process would see it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def run(shift):
        path = tmp_path / "module.py"
        if not path.exists() or path.read_text() != SOURCE.format(shift=shift):
            path.write_text(SOURCE.format(shift=shift))
        return runpy.run_path(str(path), run_name=__name__)["shifted"]

    return run


def fail_with(code):
    def fail(*args):
        raise OSError(code, "from the test")

    return fail


def test_compiled_code_is_reused(define):
    assert define(1)(1) == 2
    again = define(1)
    assert again(1) == 2 and sum(again.stats.cache_hits.values()) == 1


def test_compiles_where_no_folder_is_writable(define, monkeypatch):
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", fail_with(errno.EROFS))
    assert define(1)(1) == 2


def test_full_disk_neither_raises_nor_revives_old_code(define, monkeypatch):
    assert define(1)(1) == 2
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._save_data", fail_with(errno.ENOSPC))
    assert define(20)(1) == 21
    assert define(20)(1) == 21


def test_every_compiled_function_goes_through_the_helper():
    package = Path(sb3_silfd.__file__).parent
    assert [path.name for path in package.rglob("*.py") if "cache=True" in path.read_text("utf-8")] == ["jit.py"]
