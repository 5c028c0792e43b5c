import os
from pathlib import Path

import pytest
import torch as th

th.set_num_threads(1)


@pytest.fixture(scope="session")
def shared_dir():
    """Third-party samples, kept beside the repository. Where REQUIRE_SHARED is set, their absence is a failure."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"{folder} is absent")
    return folder
