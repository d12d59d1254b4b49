"""Read the sample logs, or records that a test writes."""

import json
from pathlib import Path

import pytest

from mastwatch.ingest.files import read_events

LOGS = Path(__file__).parent / "logs"


def read_log(name):
    return list(read_events([LOGS / name], pytest.fail))


def records_of(name):
    return [json.loads(line) for line in (LOGS / name).read_text().splitlines()]


def read_records(folder, *files):
    """Write each list of records as a file of JSON lines, and read them all."""
    for number, records in enumerate(files):
        (folder / f"{number}.jsonl").write_text("\n".join(map(json.dumps, records)))
    return read_log(folder)


def kinds(events):
    return [event.kind for event in events]


def with_each_value_replaced(value):
    """Yield copies of a JSON value, each with a value of another type in one place."""
    yield from (None, 7, "x", [[]], {"a": []})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for variant in with_each_value_replaced(value[key]):
            changed = value.copy()
            changed[key] = variant
            yield changed
