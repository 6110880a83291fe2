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
    """One for all workers of a run, so that each kernel is built once."""
    own = tmp_path_factory.getbasetemp()
    run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORBITALC_CACHE", str(run / "cache"))
        yield


@pytest.fixture(autouse=True)
def no_notices_of_slow_steps(monkeypatch):
    """What a test finds on stderr must not depend on how busy the machine is."""
    monkeypatch.setattr("orbitalc.waiting.FIRST_NOTICE_S", 3600)


@pytest.fixture
def one_seeded_thread():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)
