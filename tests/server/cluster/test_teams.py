"""Tokens, routes and erasure hold on every node of a cluster."""

import pytest

from tests.support.cluster import Cluster
from tests.support.programs import eventually
from tests.support.service import receiver
from tests.support.tenants import bearer, looping_run
from tests.support.traffic import request

pytestmark = pytest.mark.cluster


def test_a_token_made_on_one_node_works_and_is_revoked_on_another(tmp_path, broker, database):
    with receiver() as red_pager:
        config = f'[[alerts.routes]]\nservice = "red-*"\nwebhook = "{red_pager.url}"\n'
        with Cluster(tmp_path, broker, database.new_database(), config=config) as cluster:
            first, second, worker = cluster.start("receiver", "receiver", "worker")
            cluster.settle()
            wanted = {"name": "red", "role": "ingest", "services": ["red-*"]}
            sender = first.http.post("/api/v1/tokens", json=wanted).json()["token"]

            def send(service):
                headers = bearer(sender) | {"content-type": "application/x-protobuf"}
                spans = request(looping_run(service, "quince")[1])
                return second.http.post("/v1/traces", content=spans, headers=headers).status_code

            assert (send("red-shop"), send("blue-shop")) == (200, 403)
            eventually(red_pager.alerts, 60)

            assert first.http.delete("/api/v1/users/quince-user").json()["runs"] == 1
            eventually(lambda: red_pager.statuses() == ["firing", "resolved"], 60)
            assert second.runs() == []

            first.http.delete("/api/v1/tokens/red").raise_for_status()
            eventually(lambda: send("red-shop") == 401)
            eventually(lambda: sum(node.log().count('"token.revoke"') for node in (first, second, worker)) == 1)
