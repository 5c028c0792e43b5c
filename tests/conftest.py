import os
from pathlib import Path

import pytest
import torch as th

th.set_num_threads(1)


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
