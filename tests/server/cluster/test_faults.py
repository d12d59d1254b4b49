"""Two receivers and two workers under load, through each fault, beside a single node given the same requests."""

import itertools
import signal
import time
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from mastwatch.store import Store, runs, schema
from tests.server.cluster.load import Load
from tests.support import captures
from tests.support.cluster import OWNED, Cluster, settles
from tests.support.otlp import analyse, assemble
from tests.support.programs import eventually
from tests.support.service import serve
from tests.support.traffic import Script, request

pytestmark = pytest.mark.cluster

PAGED_WITHIN = 30
STEPS_AROUND_FAULT = 20
# However slow the machine, no run goes idle on one side of a comparison.
CONFIG = "[runs]\nidle_seconds = 3600\n"


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("single"), config=CONFIG) as running:
        yield running


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, broker, database, pager):
    folder = tmp_path_factory.mktemp("nodes")
    with Cluster(folder, broker, database.new_database(), "--webhook", pager.url, config=CONFIG) as running:
        yield running


@pytest.fixture
def store(cluster):
    with closing(Store(cluster.env["MASTWATCH_DATABASE_URL"])) as opened:
        yield opened


@pytest.fixture
def cluster(nodes):
    nodes.start(*(role for role in ("receiver", "worker") for _ in range(2 - len(nodes.living(role)))))
    nodes.settle()
    return nodes


@pytest.fixture
def under_load(request, cluster, store, single, pager):
    """The block is the fault. After it, the cluster must have lost nothing and be no different from one node."""
    service = request.node.name

    def keep_sending(load):
        enough = len(load.acknowledged) + STEPS_AROUND_FAULT
        eventually(lambda: len(load.acknowledged) >= enough, 60)

    def incidents():
        alerts = [a for a in pager.alerts() if a["labels"].get("service") == service and a["status"] == "firing"]
        return {(alert["annotations"]["run"], alert["labels"]["incident"]) for alert in alerts}

    def records(node):
        return {run["name"]: without(run, "first_arrival", "last_arrival") for run in node.runs(service=service)}

    def findings(node):
        return {finding["id"]: without(finding, "arrived") for finding in node.findings(service=service)}

    @contextmanager
    def fault():
        with Load(service, [node.url for node in cluster.living("receiver")]) as load:
            keep_sending(load)
            # Each request has spans of every run under way.
            assert len(load.accepted_by) == 2
            yield load
            ended = time.monotonic()
            keep_sending(load)
        one_each = {(name, "1") for name in load.loops}
        eventually(lambda: incidents() >= one_each, PAGED_WITHIN - (time.monotonic() - ended))
        assert time.monotonic() - ended < PAGED_WITHIN

        for body in load.acknowledged:
            single.export(body)
        node = cluster.living()[0]
        for each in (single, node):
            settles(lambda each=each: ({name: r["tool_calls"] for name, r in records(each).items()}, load.tool_calls))
        settles(lambda: (records(node), records(single)))
        settles(lambda: (findings(node), findings(single)))
        assert sorted(page["run"] for page in node.pages(service=service)) == sorted(load.loops)
        assert incidents() == one_each

        assert_each_run_is_counted_once(cluster, store)
        assert total(cluster, "mastwatch_cluster_lost_batches_total") == 0
        assert total(cluster, "mastwatch_errors_total", cause="internal") == 0

    return fault


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def total(cluster, name, **labels):
    return sum(node.metric(name, **labels) for node in cluster.living())


def assert_each_run_is_counted_once(cluster, store):
    def stored(**query):
        with store.read() as connection:
            return len(runs.search(connection, limit=100_000, **query))

    settles(lambda: (total(cluster, "mastwatch_live_runs"), stored(state="running")))
    settles(lambda: (total(cluster, "mastwatch_looping_runs"), stored(looping=True)))


def kill(node):
    node.process.kill()
    node.process.wait()


def test_real_frameworks_runs_meet_though_their_requests_take_either_receiver(cluster, single):
    def counts(node):
        return {run["id"]: (run["tool_calls"], run["model_calls"], run["input_tokens"]) for run in node.runs()}

    def more_than(earlier, node):
        return {key: value for key, value in counts(node).items() if key not in earlier}

    names = sorted(path.name.removesuffix(".tar.gz") for path in captures.FOLDER.glob("*.tar.gz"))
    # A capture can hold more than one run, since a coding agent's sub-agent is a run of its own.
    records = [record for name in names for record in analyse(assemble(*captures.requests(name)))[0]]
    expected = sorted((record.tool_calls, record.model_calls, record.input_tokens) for record in records)

    fronts = itertools.cycle(cluster.living("receiver"))
    earlier = counts(single) | counts(next(fronts))
    for name in names:
        for file, body in captures.bodies(name):
            path = "/v1/logs" if ".logs." in file else "/v1/traces"
            content_type = "application/x-protobuf" if file.endswith(".pb") else "application/json"
            for node in (single, next(fronts)):
                node.export(body, path, content_type)
    settles(lambda: (sorted(more_than(earlier, single).values()), expected))
    settles(lambda: (more_than(earlier, next(fronts)), more_than(earlier, single)))


def test_a_worker_is_killed(cluster, under_load):
    victim, survivor = cluster.living("worker")
    with under_load():
        eventually(lambda: victim.metric("mastwatch_looping_runs"), every=0.2)
        kill(victim)
    eventually(lambda: survivor.metric(OWNED) == cluster.partitions)


def test_a_worker_freezes_and_wakes_to_find_its_partitions_gone(cluster, under_load):
    victim, survivor = cluster.living("worker")
    with under_load():
        victim.process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: survivor.metric(OWNED) == cluster.partitions, 60, every=0.3)
        finally:
            victim.process.send_signal(signal.SIGCONT)
    cluster.settle()


def test_a_transaction_that_the_last_owner_left_open_does_not_stop_a_takeover(cluster, store, under_load):
    victim, survivor = cluster.living("worker")
    with under_load(), store.read() as stuck:
        # As when a worker freezes halfway through sending its rows: PostgreSQL does not count that as idling.
        stuck.execute(sa.text("SET idle_in_transaction_session_timeout = 0; SET lock_timeout = 0"))
        stuck.execute(schema.partitions.select().with_for_update())
        kill(victim)
        eventually(lambda: survivor.metric(OWNED) == cluster.partitions, 60, every=0.3)
        stuck.invalidate()
    assert "had left open" in survivor.log()


def test_a_receiver_is_killed(cluster, under_load):
    with under_load() as load:
        kill(cluster.living("receiver")[0])
    assert load.refusals


def test_the_broker_is_killed_and_restarted(cluster, under_load, broker):
    everyone = cluster.living()
    with under_load() as load:
        broker.kill()
        try:
            eventually(lambda: load.refusals and not any(node.ready() for node in everyone))
            assert total(cluster, "mastwatch_cluster_broker_up") == 0
            assert all(node.runs() for node in everyone)
        finally:
            broker.start()
    assert set(load.refusals) == {(503, "1")}
    assert cluster.living() == everyone
    eventually(lambda: all(node.ready() for node in everyone))
    assert total(cluster, "mastwatch_cluster_stream_resets_total") == 0


def test_the_database_is_away_and_spans_are_still_accepted(cluster, under_load, database):
    with under_load() as load:
        database.stop()
        try:
            before = len(load.acknowledged)
            eventually(lambda: total(cluster, OWNED) == 0 and len(load.acknowledged) > before + STEPS_AROUND_FAULT)
        finally:
            database.start()
    assert not load.refusals


def test_a_fenced_worker_that_still_has_its_turn_takes_the_partition_back(cluster, store, under_load):
    takeovers = total(cluster, "mastwatch_cluster_takeovers_total")
    with under_load(), store.write() as connection:
        connection.execute(schema.partitions.update().values(epoch=schema.partitions.c.epoch + 1))
    eventually(lambda: total(cluster, "mastwatch_cluster_takeovers_total") >= takeovers + cluster.partitions)


def test_a_worker_is_replaced_as_in_a_rolling_upgrade(cluster, under_load):
    old = cluster.living("worker")[0]
    with under_load():
        cluster.start("worker")
        old.process.terminate()
        assert old.process.wait(30) == 0
    assert "Traceback" not in old.log()


def test_a_takeover_reads_nothing_again_for_endless_runs_and_revives_no_finished_one(cluster, store):
    def checkpoints():
        with store.read() as connection:
            return {(row.name, row.position) for row in connection.execute(schema.partitions.select())}

    def states():
        return {run["id"]: (run["state"], run["tool_calls"]) for run in front.runs(service="takeover")}

    front, (victim, survivor) = cluster.living("receiver")[0], cluster.living("worker")
    endless, finished = ([Script(name, "takeover", str(n)) for n in range(16)] for name in ("endless", "finished"))
    front.export(request([span for script in endless for span in script.busy(3)]))
    front.export(request([span for script in finished for span in script.stuck() + script.end()]))
    expected = {script.id: ("running", 3) for script in endless} | {script.id: ("ended", 12) for script in finished}
    settles(lambda: (states(), expected))
    before = checkpoints()
    eventually(lambda: not checkpoints() & before, every=0.2)
    duplicates = survivor.metric("mastwatch_duplicate_events_total")

    kill(victim)
    front.export(request([span for script in endless for span in script.busy(1)]))
    settles(lambda: (states(), expected | {script.id: ("running", 4) for script in endless}))
    assert survivor.metric("mastwatch_duplicate_events_total") == duplicates
    assert_each_run_is_counted_once(cluster, store)


def test_no_log_holds_a_credential(cluster, broker, database):
    for node in cluster.living():
        assert "connected to the broker" in node.log()
        assert broker.password not in node.log()
        assert database.password not in node.log()
