import os
from pathlib import Path

import pytest
import torch as th

th.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help='use the GPU wherever device="auto", and run tests/test_cuda.py')


def pytest_configure(config):
    if not config.getoption("--cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not th.cuda.is_available():
        raise pytest.UsageError("--cuda needs a GPU, and torch finds none")


@pytest.fixture(autouse=True)
def always_suits_gpu(request):
    """A patch of its own, which a test can undo."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--cuda"):
            patch.setattr("sb3_silfd.common.algorithm.DemoAlgorithm.always_suits_gpu", True)
        yield patch


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep recorded demonstrations out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SB3_SILFD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_dir():
    """Third-party samples, kept beside the repository. Where REQUIRE_SHARED is set, their absence is a failure."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"{folder} is absent")
    return folder
