"""Questions written to a folder and answers read from it, so that any model can answer them with no API.

A file's name is a hash of its question, so it says nothing about the run, and a changed question needs a new answer.
"""

from __future__ import annotations

import asyncio
import json

from mastwatch.config import ConfigError
from mastwatch.config.judge import JudgeConfig
from mastwatch.events import stable_id
from mastwatch.judge.backends.base import Reply
from mastwatch.judge.costs import TokenCounts
from mastwatch.judge.failures import CheckError
from mastwatch.judge.question import Question


class FilesBackend:
    def __init__(self, config: JudgeConfig) -> None:
        assert config.folder is not None, "the settings require a folder for this back end"
        self._folder = config.folder.expanduser()
        try:
            # The questions quote the agents, so only their owner may read them.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot create judge.folder {self._folder}: {error.strerror}") from None

    async def ask(self, model: str, question: Question) -> Reply:
        try:
            return Reply(await asyncio.to_thread(self._answer, model, question), TokenCounts(), None)
        except UnicodeError:
            raise CheckError("bad_answer", "an answer's file is not UTF-8 text", free=True) from None
        except OSError as error:
            raise CheckError("unreachable", f"judge.folder: {error.strerror}", free=True) from None

    async def close(self) -> None:
        """Nothing is held open."""

    def _answer(self, model: str, question: Question) -> str:
        name = stable_id(model, question.instructions, question.text)
        answer = self._folder / f"{name}.answer.json"
        if answer.exists():
            saved = answer.read_bytes()
            return saved.decode(json.detect_encoding(saved))
        instructions = f"{question.instructions}\n# The answer's JSON schema\n\n{json.dumps(question.schema)}\n"
        instructions_name = f"instructions-{stable_id(instructions)}.md"
        (self._folder / instructions_name).write_text(instructions, encoding="utf-8")
        heading = f"Follow {instructions_name}, and write the answer to {answer.name}."
        (self._folder / f"{name}.question.txt").write_text(f"{heading}\n\n{question.text}\n", encoding="utf-8")
        raise CheckError("unanswered", free=True)
