"""Real frameworks' exports, delivered in every way that a network and a crash can deliver them."""

import hashlib
import json
import re
from random import Random

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from mastwatch.ingest.otlp import decode
from tests.support.captures import MANIFEST, bodies, one_record_each, parse, records, requests
from tests.support.otlp import (
    analyse,
    as_json,
    assemble,
    by_run,
    decoded,
    new_assembler,
    observations,
    without_duplicates,
)

every_capture = pytest.mark.parametrize("name", MANIFEST)

NOT_ON_THE_WIRE = {
    "anthropic-native.loop": {"agents": []},
    "anthropic-openllmetry.healthy": {"agents": []},
    "llama-index-openinference.healthy": {"agents": []},
    "openai-agents-logfire.healthy": {"agents": []},
    "openai-openllmetry-0.40.healthy": {"agents": []},
    "openai-responses-openllmetry.healthy": {"agents": []},
    "openai-otel-logs.loop": {"agents": [], "tool_errors": 0},
    # The sender dropped the last three calls' counts at its attribute limit.
    "langgraph-openinference.killed": {"input_tokens": 8749, "output_tokens": 220},
}
JOINED_BY_CONTENT = "openai-responses-openllmetry.healthy"
NEVER_ENDS = (
    JOINED_BY_CONTENT,
    "anthropic-openllmetry.healthy",
    "openai-openllmetry-0.40.healthy",
    "langgraph-openinference.killed",
    *(name for name in MANIFEST if name.startswith(("claude-code-logs", "codex", "gemini-cli", "litellm"))),
)


def another_execution(name, seconds_later):
    """Return the same run with fresh trace, span, call and team ids, and the same conversation id."""

    def fresh(match):
        digest = iter(hashlib.sha256(match[0]).hexdigest())
        return re.sub("[0-9a-f]", lambda _: next(digest), match[0].decode()).encode()

    ids = rb"(?<=[a-z][_-])[0-9a-f]{24}|(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    copies = [parse(file, re.sub(ids, fresh, body)) for file, body in bodies(name)]
    for record in (record for request in copies for record in records(request)):
        for field in record.DESCRIPTOR.fields:
            value = getattr(record, field.name)
            if field.name.endswith("_id") and value:
                setattr(record, field.name, hashlib.sha256(value).digest()[: len(value)])
            elif field.name.endswith("unix_nano") and value:
                setattr(record, field.name, value + round(seconds_later * 1e9))
    return copies


def assert_true_to(name, record):
    truth = MANIFEST[name]["truth"] | NOT_ON_THE_WIRE.get(name, {})
    seen = {field: getattr(record, field) for field in truth}
    assert seen | {"agents": sorted(record.agents)} == truth | {"agents": sorted(truth["agents"])}
    assert record.state == ("running" if name in NEVER_ENDS else "ended")


def steps(events):
    """What happened, leaving out the names of agents, which depend on when their spans arrive."""
    return [(e.id, e.kind, e.role, e.text, e.tool, e.args, e.result, e.error, e.input_tokens) for e in events]


def calls_last(events):
    return steps(sorted(events, key=lambda event: event.kind in ("tool", "handoff")))


@every_capture
@pytest.mark.parametrize("slowed", [0, 1, 20], ids=["at once", "as recorded", "5 s batches"])
def test_a_capture_is_one_run_with_the_true_counts_and_the_right_alarm(name, slowed):
    assembler, events = new_assembler(), []
    for request, milliseconds in zip(requests(name), MANIFEST[name]["received_ms"], strict=True):
        assembler.add(observations(request), milliseconds / 1000 * slowed)
        events += assembler.release(milliseconds / 1000 * slowed)
    events += assembler.release(milliseconds / 1000 * slowed + 2.5)

    [record], findings = analyse(without_duplicates(events))
    assert_true_to(name, record)
    alarms = [finding.severity for finding in findings if finding.severity != "info"]
    assert alarms == [] if MANIFEST[name]["expect"] == "quiet" else alarms.count("page") == 1


@every_capture
@pytest.mark.parametrize("seconds_later", [0.013, 3000], ids=["interleaved", "later"])
def test_two_executions_with_one_conversation_id_stay_two_runs(name, seconds_later):
    if name == JOINED_BY_CONTENT and seconds_later < 1:
        seconds_later = 3  # Two such runs that say the same at the same time cannot be told apart.
    first, second = requests(name), another_execution(name, seconds_later)
    order = first + second if seconds_later > 1 else [each for pair in zip(first, second, strict=True) for each in pair]
    runs, _ = analyse(assemble(*order, every=0.1))
    assert len(runs) == 2
    for record in runs:
        assert_true_to(name, record)


@every_capture
def test_all_of_a_run_has_one_route(name):
    found = [observed for request in requests(name) for observed in observations(request)]
    steps_by_route = {observed.route for observed in found if observed.kind in ("model", "tool", "log")}
    claimed = {observed.route for observed in found if observed.kind == "runtime_claim"}
    [route] = steps_by_route - claimed

    workers, events = {}, []
    for observed in found:
        workers.setdefault(observed.route, new_assembler()).add([observed], 0)
    for each, worker in workers.items():
        released = worker.drain()
        assert each == route or not released
        events += released
    assert steps(without_duplicates(events)) == steps(assemble(*requests(name)))


@every_capture
def test_json_and_protobuf_decode_alike(name):
    for request in requests(name):
        signal = "logs" if isinstance(request, ExportLogsServiceRequest) else "traces"
        assert decode(json.dumps(as_json(request)).encode(), signal, "json") == decoded(request)


def test_a_javascript_export_decodes_as_it_was_sent():
    assembler = new_assembler()
    for _, body in bodies("vercel-ai-native.loop"):
        assembler.add(decode(body, "traces", "json").observations, 0)
    [record], _ = analyse(assembler.drain())
    assert_true_to("vercel-ai-native.loop", record)


@every_capture
@pytest.mark.parametrize("seed", range(3))
def test_batching_and_duplicates_leave_the_steps_unchanged(name, seed):
    random = Random(f"{name} {seed}")
    singles = [single for request in requests(name) for single in one_record_each(request)]
    assembler, events, now, sent = new_assembler(), [], 0.0, 0
    while sent < len(singles):
        batch = singles[sent : sent + random.randint(1, 12)]
        sent += len(batch)
        resent = random.sample(singles[:sent], min(sent, random.randint(0, 3)))
        assembler.add([observed for request in batch + resent for observed in observations(request)], now)
        now += random.choice([0.01, 0.3, 1.0])
        events += assembler.release(now)
    [run] = by_run(without_duplicates(events + assembler.release(now + 60)))
    # A tool that ran while its model span was still open comes before that span, if a batch ends between them.
    assert calls_last(run) == calls_last(assemble(*requests(name)))


@every_capture
@pytest.mark.parametrize("every", [0.1, 0.4, 5.0])
def test_a_restart_at_any_point_leaves_the_events_unchanged(name, every):
    random = Random(f"{name} {every}")
    assembler, events = new_assembler(), []
    for number, request in enumerate(requests(name)):
        assembler.add(observations(request), number * every)
        if random.random() < 0.5:
            events += assembler.release((number + random.random()) * every)
        checkpoint, assembler = assembler.dump(), new_assembler()
        assembler.load(checkpoint)
    events += assembler.release((number + 1) * every + 60)
    assert without_duplicates(events) == assemble(*requests(name), every=every)
