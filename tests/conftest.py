import gc
import os
import shutil
import tempfile
from contextlib import closing

import pytest
from hypothesis import settings

# Frameworks read these when they are imported, and would otherwise report to their makers.
os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
)
# A developer's own keys and settings must not steer a test to a real service.
for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "MASTWATCH_", "OPENAI_", "OTEL_"))]:
    del os.environ[name]
# The key that redaction keeps, and the record of an outage, must not be written to the developer's home.
_state_home = tempfile.TemporaryDirectory(prefix="mastwatch-state-")
os.environ["XDG_STATE_HOME"] = os.environ["XDG_DATA_HOME"] = _state_home.name

# The frameworks load millions of objects, which the collector would look through again and again.
gc.set_threshold(50_000, 20, 100)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import postgres

    with postgres() as server:
        yield server


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    """Copying it is much quicker than migrating."""
    from mastwatch.store import Store

    path = tmp_path_factory.mktemp("empty") / "mastwatch.db"
    with closing(Store.at(path)) as store:
        store.migrate()
    return path


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """An empty, migrated store, on each database in turn."""
    from mastwatch.store import Store

    if request.param == "sqlite":
        opened = Store.at(shutil.copy(request.getfixturevalue("empty_sqlite"), tmp_path))
    else:
        opened = Store(request.getfixturevalue("postgres_server").new_database())
        opened.migrate()
    with closing(opened):
        yield opened


@pytest.fixture
def rig(store):
    from tests.support.rig import Rig

    return Rig(store)
