"""What the fuzzer calls. Each target takes any bytes, and raises only if mastwatch has a bug."""

import copy
import gzip
import io
import json
from collections.abc import Callable, Iterator
from functools import cache

import msgspec
from google.protobuf.message import Message

from mastwatch.ingest import otlp
from mastwatch.ingest.cleaning import Cleaner
from mastwatch.ingest.files import STDIN, read_events
from mastwatch.ingest.files.event_file import to_line
from mastwatch.ingest.observation import Observation
from mastwatch.privacy.redact import Redactor
from tests.ingest.files.test_formats import HEALTHY, WRITERS
from tests.support.captures import MANIFEST, one_record_each, records, requests
from tests.support.otlp import analyse, as_json, asks, new_assembler, says
from tests.support.traffic import Script, request

_ODD_VALUES = [None, True, -1, 1e308, 2**70, "", "\ud800", "assistant", "tool", "text", [], {}, [None], [[]], [{}]]


class _Service:
    """The path from a request to findings, including the stored formats between its steps."""

    def __init__(self) -> None:
        self.assembler = new_assembler(max_runs=4)
        self.cleaner = Cleaner(Redactor())
        self.now = 0.0

    def take(self, body: bytes, signal: otlp.Signal, encoding: otlp.Encoding) -> None:
        try:
            decoded = otlp.decode(body, signal, encoding)
        except otlp.DecodeError:
            return
        # The decoder handles its own exceptions by rejecting the span, which would hide them from the fuzzer.
        assert not decoded.rejection.startswith(otlp.UNREADABLE), decoded.rejection
        decoded.rejection.encode()
        self.cleaner.clean(decoded.observations)
        stored = msgspec.msgpack.encode(decoded.observations)
        self.assembler.add(msgspec.msgpack.decode(stored, type=list[Observation]), self.now)

    def finish(self) -> None:
        self.assembler.load(self.assembler.dump())
        msgspec.json.encode(analyse(self.assembler.release(self.now + 60) + self.assembler.drain()))


def _decoder(encoding: otlp.Encoding) -> Callable[[bytes], None]:
    def target(data: bytes) -> None:
        service = _Service()
        service.take(data, "traces", encoding)
        service.take(data, "logs", encoding)
        service.finish()

    return target


def assembly(data: bytes) -> None:
    """Replay a capture, with the bytes choosing which records are sent, when, and what is wrong with each."""
    choices = iter(data)
    singles = _singles(list(MANIFEST)[next(choices, 0) % len(MANIFEST)])
    service, position = _Service(), 0
    for step in choices:
        position += (1, 1, 1, 1, 0, 2, -3, 7)[step % 8]
        service.now += (0, 0.1, 3, 40)[step // 8 % 4]
        original = singles[position % len(singles)]
        single = type(original).FromString(original.SerializeToString())
        for _ in range(step // 64):
            _damage(records(single)[0], choices)
        service.take(single.SerializeToString(), _signal(single), "protobuf")
    service.finish()


def _damage(record: Message, choices: Iterator[int]) -> None:
    how, which = next(choices, 0) % 8, next(choices, 0)
    fields = [field.name for field, _ in record.ListFields()]
    if how == 0 and fields:
        record.ClearField(fields[which % len(fields)])
    elif how == 1 and (times := [name for name in fields if name.endswith("unix_nano")]):
        setattr(record, times[which % len(times)], (1, 10**18, 2 * 10**18, 2**64 - 1)[which // 64])
    elif how == 2 and "parent_span_id" in fields:
        record.parent_span_id, record.dropped_attributes_count = record.span_id, which % 2
    elif record.attributes:
        value = record.attributes[which % len(record.attributes)].value
        try:
            value.string_value = json.dumps(with_odd_value(json.loads(value.string_value), choices))
        except ValueError:
            value.array_value.values.add(int_value=which) if how % 2 else value.Clear()


def with_odd_value(value: object, choices: Iterator[int]) -> object:
    """Put a value of an unexpected type somewhere in a JSON value."""
    which = next(choices, 0)
    if isinstance(value, dict | list) and value and which >= 2 * len(_ODD_VALUES):
        key = list(value if isinstance(value, dict) else range(len(value)))[which % len(value)]
        value[key] = with_odd_value(value[key], choices)
        return value
    return copy.deepcopy(_ODD_VALUES[which % len(_ODD_VALUES)])


def files(data: bytes) -> None:
    problems: list[str] = []
    events = list(read_events([STDIN], problems.append, lambda _: io.BytesIO(data)))
    assert not any(otlp.UNREADABLE in problem for problem in problems), problems
    for event in events:
        to_line(event)
    msgspec.json.encode(analyse(events)[1])


TARGETS = {"protobuf": _decoder("protobuf"), "json": _decoder("json"), "assembly": assembly, "files": files}


def seeds(target: str) -> list[bytes]:
    """Return valid inputs to start from."""
    if target == "assembly":
        return [bytes([number, *[step] * 24]) for number in range(len(MANIFEST)) for step in (8, 72)]
    samples = [single for name in MANIFEST for single in _singles(name)[:8] if single.ByteSize() < 4000]
    protobuf = [request(Script("run").stuck(2)), *(sample.SerializeToString() for sample in samples)]
    as_text = [json.dumps(as_json(sample)).encode() for sample in samples]
    if target != "files":
        return protobuf if target == "protobuf" else as_text
    call = {"run": "r", "kind": "tool", "tool": "get", "args": {"id": 1}, "result": "403", "duration": 1.5}
    timed = [call | {"time": time, "error": True} for time in (1790605450, "2026-09-28T14:24:10Z", "28 Sep 2026 2pm")]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "403"}]}
    chat = {"id": "r", "system": "Be brief.", "messages": [says("Hi", "user"), asks("c1", "transfer_to_clerk"), result]}
    texts = [json.dumps(value, indent=indent).encode() for value in (timed, chat) for indent in (None, 1)]
    texts.append(b"\n".join(json.dumps(record).encode() for record in timed * 3 + chat["messages"]))
    texts += ["\n".join(map(json.dumps, write(HEALTHY[:1]))).encode() for write in WRITERS]
    framed = [len(body).to_bytes(4, "big") + body for body in protobuf[:2]]
    return [*texts, gzip.compress(texts[-1]), *framed, *protobuf[:2], *as_text[:2]]


@cache
def _singles(name: str) -> list[Message]:
    return [single for whole in requests(name) for single in one_record_each(whole) if records(single)]


def _signal(single: Message) -> otlp.Signal:
    return "logs" if "resource_logs" in single.DESCRIPTOR.fields_by_name else "traces"
