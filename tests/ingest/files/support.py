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
