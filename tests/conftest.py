import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and recordings."""
    folder = os.environ.get("ORBITALC_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set ORBITALC_TEST_DATA to the folder of real models and data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORBITALC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
