import base64
import json
import random
from pathlib import Path

import pytest

from mastwatch.detectors.suite import Suite
from mastwatch.events import Event
from mastwatch.progress.fingerprint import Sketches, sketches_of, strip_text
from tests.detectors.script import Script, pages, play


def stripped(key=b"key", result="Marguerite owes 4170 euros"):
    event = Event(kind="tool", tool="get_debt", args='{"name":"Marguerite"}', result=result)
    strip_text(event, key)
    return event


def test_no_text_is_left():
    event = stripped()
    assert (event.text, event.args, event.result) == (None, None, None)
    assert b"arguerite" not in event.fingerprint
    assert b"4170" not in event.fingerprint


def test_hashes_and_codes_depend_on_the_key():
    one, same, other = (sketches_of(stripped(key)).result for key in (b"a", b"a", b"b"))
    assert (one.exact, one.words) == (same.exact, same.words)
    assert one.words.isdisjoint(other.words)
    assert {one.exact, one.shape}.isdisjoint({other.exact, other.shape})


def test_no_number_can_be_read():
    [one], [other] = (sketches_of(stripped(key)).result.numbers() for key in (b"a", b"b"))
    assert len({one.value, other.value, 4170}) == 3


def test_a_fingerprint_is_small_whatever_the_text():
    assert len(stripped(result=Script().prose(50_000)).fingerprint) < 1000


def test_content_that_was_not_captured_stays_unknown():
    event = Event(kind="tool", tool="get_debt")
    strip_text(event, b"key")
    assert event.fingerprint is None


@pytest.mark.parametrize("packed", [b"", b"\x03", stripped().fingerprint[:-9], b"\x03" + b"\x91" * 9000])
def test_a_damaged_fingerprint_is_unknown_content(packed):
    assert sketches_of(Event(kind="tool", fingerprint=packed)) == Sketches()


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_fingerprint_breaks_no_detector(seed):
    choose, events = random.Random(seed), []
    for _ in range(600):
        event = Event(kind=choose.choice(["tool", "message", "handoff"]), tool="get", agent=choose.choice("ab"))
        event.text = event.args = event.result = "Hello, is order 17 ready?"
        strip_text(event, b"key")
        packed = bytearray(event.fingerprint)
        packed[choose.randrange(len(packed))] = choose.randrange(256)
        event.fingerprint = bytes(packed)
        events.append(event)
    play(events, suite=Suite())
    assert {sketches_of(event) == Sketches() for event in events} == {True, False}


RELEASED = json.loads((Path(__file__).parents[1] / "compatibility" / "fingerprints-1.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RELEASED)
def test_an_old_clients_run_is_told_to_upgrade_and_still_pages_for_exact_repeats(name):
    run = RELEASED[name]
    events = [Event(**fields | {"fingerprint": base64.b64decode(fields["fingerprint"])}) for fields in run["events"]]
    found = play(events)
    [notice] = [finding for _, finding in found if finding.detector == "old_client"]
    assert notice.summary.startswith("Upgrade the client")
    assert len(pages(found)) <= run["pages"]
    assert len(pages(play([events[-1]] * 8))) == 1
