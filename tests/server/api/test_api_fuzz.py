"""Requests generated from the service's own OpenAPI description. `FUZZ_EXAMPLES=2000` makes it a long run."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.programs import eventually
from tests.support.service import serve
from tests.support.tenants import ADMIN, bearer
from tests.support.traffic import Script, request

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "8"))
SENDER = "the-ingest-token"


@pytest.fixture(params=["sqlite", "postgresql"])
def service(request, tmp_path):
    # Without these tokens, the first one that the fuzzing created would lock it out of every later route.
    env = {"MASTWATCH_API_TOKEN": ADMIN, "MASTWATCH_INGEST_TOKEN": SENDER}
    if request.param == "postgresql":
        env["MASTWATCH_DATABASE_URL"] = request.getfixturevalue("postgres_server").new_database()
    with serve(tmp_path, env=env, headers=bearer(ADMIN)) as running:
        yield running


@pytest.mark.timeout(300 + 10 * EXAMPLES)
def test_no_request_gets_a_server_error(service):
    run = Script("fuzzed", stoppable=True)
    headers = bearer(SENDER) | {"content-type": "application/x-protobuf"}
    service.http.post("/v1/traces", content=request(run.stuck()), headers=headers).raise_for_status()
    (page,) = eventually(service.pages)
    # Invented ids stop at 404, so half of the requests name what exists.
    existing = {"run_id": run.id, "finding_id": page["id"]}
    schema = schemathesis.openapi.from_url(f"{service.url}/openapi.json", headers=bearer(ADMIN))
    operations = sorted((found.ok() for found in schema.get_all_operations()), key=lambda o: o.method == "delete")
    assert len(operations) > 15

    for operation in operations:
        modes = (
            schemathesis.GenerationMode if operation.query or operation.body else [schemathesis.GenerationMode.POSITIVE]
        )
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes)

        @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
        @given(cases, st.booleans())
        def answers(case, real_ids):
            if real_ids and case.path_parameters:
                case.path_parameters = {name: existing.get(name, value) for name, value in case.path_parameters.items()}
            status = case.call(headers=bearer(SENDER if case.path.startswith("/v1/") else ADMIN)).status_code
            assert status < 500
            assert status != 401

        answers()
    assert service.metric("mastwatch_errors_total") == 0
