"""Run one target under atheris: `python -m fuzz TARGET FOLDER [libFuzzer options]`."""

import contextlib
import json
import logging
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mastwatch"]):
    from fuzz.targets import TARGETS, seeds, with_odd_value


class Crash(logging.Handler):
    """The engine catches and logs a detector's exception, so the fuzzer has to find such failures in the log."""

    def emit(self, record: logging.LogRecord) -> None:
        raise AssertionError(self.format(record))


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Changing bytes seldom leaves JSON valid, so half the time change a value."""
    if seed % 2:
        with contextlib.suppress(ValueError, RecursionError):
            choices = iter(random.Random(seed).randbytes(32))
            return json.dumps(with_odd_value(json.loads(data), choices)).encode()[:max_size]
    return atheris.Mutate(data, max_size)


if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"usage: python -m fuzz {{{','.join(TARGETS)}}} FOLDER [libFuzzer options]")
program, target, folder, *options = sys.argv
corpus = Path(folder, target)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds(target)):
    (corpus / f"seed-{number}").write_bytes(seed)
logging.getLogger("mastwatch").addHandler(Crash(logging.ERROR))
arguments = [program, str(corpus), f"-artifact_prefix={corpus}-", "-timeout=30", *options]
atheris.Setup(arguments, TARGETS[target], custom_mutator=mutate)
atheris.Fuzz()
