"""Real text to build generated runs from, and ways to say the same again in other words."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from random import Random

from fit.runs import Json

_WORD = re.compile(r"\b[a-z]{2,14}\b")
_SENTENCE = re.compile(r"[A-Z][^.!?\n`{}<>\d]{20,140}[.!?]")


class Material:
    def __init__(self, runs: list[Json], rng: Random) -> None:
        self.rng = rng
        by_source: dict[str, list[Json]] = {}
        for run in runs:
            by_source.setdefault(run["source"], []).append(run)
        self._sources = list(by_source.values())
        events = [event for source in self._sources for run in source[:150] for event in run["events"][:60]]
        calls = [event for event in events if event["kind"] == "tool" and event.get("args") and event.get("result")]
        distinct = {call["result"][:120]: call for call in {json.dumps(c["args"]): c for c in calls}.values()}.values()
        self._calls = [call for call in distinct if len(call["result"]) > 60 and not call.get("error")]
        self._failures = [call for call in distinct if call.get("error")]
        said = [event["text"][:1500] for event in events if event["kind"] == "message" and event.get("text")]
        self._messages = [text for text in set(said) if len(text) > 40]
        self._messages.sort()
        self._sentences = sorted({sentence for text in self._messages for sentence in _SENTENCE.findall(text)})
        counts = Counter(word for text in self._sentences for word in _WORD.findall(text))
        self._common = [word for word, count in counts.most_common(1500) for _ in range(1 + count // 40)]
        shown = {word for call in self._calls for word in _WORD.findall(call["result"][:1500]) if len(word) > 4}
        self._rare = sorted(shown - {word for word, _ in counts.most_common(400)})
        self.dialogues = _dialogues()

    def run(self) -> Json:
        return self.rng.choice(self.rng.choice(self._sources))

    def call(self) -> Json:
        return self.rng.choice(self._calls)

    def failure(self) -> Json:
        return self.rng.choice(self._failures)

    def message(self) -> str:
        return self.rng.choice(self._messages)

    def sentences(self, count: int = 1) -> str:
        return " ".join(self.rng.sample(self._sentences, count))

    def names(self, count: int) -> list[str]:
        return self.rng.sample(self._rare, count)

    def name(self, words: int = 1) -> str:
        return " ".join(self.names(words))

    def common(self, words: int) -> list[str]:
        return self.rng.choices(self._common, k=words)

    def id(self) -> str:
        rng = self.rng
        digits = f"{rng.getrandbits(128):032x}"
        uuid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        mixed = "".join(rng.choices("abcdefghjkmnpqrstuvwxyzABCDEFGHJKMNPQRSTUVWXYZ0123456789", k=14))
        return rng.choice([uuid, digits[:12], digits[:24], mixed])

    def reworded(self, text: str, spare: list[str], change: float) -> str:
        """Return the text with about `change` of its words dropped, moved, or replaced from `spare` or anywhere."""
        rng, words = self.rng, []
        for word in text.split(" "):
            if rng.random() >= change:
                words.append(word)
            elif rng.random() < 0.7:
                words += [rng.choice(spare) if rng.random() < 0.7 else self.common(1)[0], *[word] * rng.randrange(2)]
        cut = rng.randrange(len(words) + 1) if rng.random() < 2 * change else 0
        return " ".join(words[cut:] + words[:cut]) or text


def _dialogues() -> dict[str, list[list[str]]]:
    found: dict[str, list[list[str]]] = {"stuck": [], "busy": []}
    for block in Path(__file__).with_name("dialogues.txt").read_text("utf-8").split("\n# ")[1:]:
        heading, *lines = block.strip().splitlines()
        found[heading.split(":")[0]].append(lines)
    return found
