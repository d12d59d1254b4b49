import threading

import pytest

import mastwatch
from mastwatch.hooks._recording import process
from mastwatch.hooks._safety import faults
from tests.support.service import receiver, serve
from tests.support.sink import running_sink


@pytest.fixture(autouse=True)
def _no_hidden_faults():
    """Fail a test in which a hook swallowed an exception, and leave the process unwatched."""
    faults.swallowed.clear()
    faults._logged.clear()
    yield
    process.replace(None)
    # A straggler would log into the next test.
    for thread in threading.enumerate():
        if thread.name in ("mastwatch-export", "mastwatch-stops"):
            thread.join(30)
    assert not faults.swallowed


@pytest.fixture
def sink():
    """A loopback OTLP receiver that this process reports to. Call `sink.watch(...)` for other options."""
    with running_sink() as server:
        server.watch()
        yield server


@pytest.fixture(scope="session")
def _shared_service(tmp_path_factory):
    with receiver() as webhook, serve(tmp_path_factory.mktemp("hooks"), "--webhook", webhook.url) as service:
        service.webhook = webhook
        yield service


@pytest.fixture
def service(_shared_service):
    """A real `mastwatch serve` that this process reports to. It is shared, so give each run its own name."""
    mastwatch.watch(_shared_service.url)
    return _shared_service
