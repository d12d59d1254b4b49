"""LangSmith's runs, as its API, its Python client or `langsmith trace export --full` gives them.

Also the batches that its SDKs send, in which `post` rows begin runs and `patch` rows complete them.
"""

from __future__ import annotations

from mastwatch.ingest.dialects import build, langchain
from mastwatch.ingest.dialects.build import Exchange, Identity
from mastwatch.ingest.files import traced
from mastwatch.ingest.files.reading import Reading, Record, Unfinished
from mastwatch.ingest.observation import Observation
from mastwatch.providers import usage
from mastwatch.values import dig, first, label, objects, parsed, tags

NAME = "LangSmith"


class _Batches(Unfinished):
    """A run's `patch` may be in a later batch than its `post`, and the batches may be read in any order."""

    def __init__(self) -> None:
        self.posts: dict[str, Record] = {}
        self.patches: dict[str, Record] = {}

    def add(self, batch: Record) -> None:
        for rows, key in ((self.posts, "post"), (self.patches, "patch")):
            for row in objects(batch.get(key)):
                # The JavaScript SDK leaves the id out of a patch.
                rows.setdefault(label(first(row, "dotted_order", "id")), {}).update(
                    {name: v for name, v in row.items() if v}
                )

    def finish(self, reading: Reading) -> None:
        for name in self.posts | self.patches:
            try:
                reading.observe(_observe(self.posts.get(name, {}) | self.patches.get(name, {})))
            except ValueError as error:
                reading.complain_of(f"LangSmith run {name[:40]!r}", str(error))


def recognises(record: Record) -> bool:
    return _is_batch(record) or ("run_type" in record and ("id" in record or "run_id" in record))


def _is_batch(record: Record) -> bool:
    return dig(record, "post", 0, "run_type") is not None or dig(record, "patch", 0, "dotted_order") is not None


def read(record: Record, reading: Reading) -> None:
    if _is_batch(record):
        reading.state(_Batches).add(record)
        return
    reading.observe(_observe(record))
    for child in objects(record.get("child_runs")):
        read(child, reading)


def _observe(run: Record) -> Observation:
    get, step, kind = run.get, first(run, "id", "run_id"), label(run.get("run_type")).strip().lower()
    extra = parsed(get("extra"))
    metadata = dig(extra, "metadata") or get("custom_metadata")
    times = get("start_time"), get("end_time")
    span = traced.span(get("trace_id") or step, step, get("parent_run_id"), *times, dig(metadata, "revision_id"))
    span.status = label(get("error"))
    span.failed = bool(span.status)
    # The run's own `session_id` is its project.
    thread = label(dig(metadata, "thread_id") or dig(metadata, "session_id") or dig(metadata, "conversation_id"))
    who = Identity(langchain.agent_name(metadata), thread, thread, label(dig(metadata, "user_id")))
    given, returned = parsed(get("inputs")), parsed(get("outputs"))
    if kind == "tool":
        call_id = dig(extra, "tool_call_id")
        return langchain.tool(
            span, who, get("name"), call_id, _unwrapped(given, "input"), _unwrapped(returned, "output")
        )
    if kind not in ("llm", "chat_model"):
        # LangChain tags the steps below with their places in the graph.
        who.tags = () if span.parent else tags(get("tags"))
        return build.scope(span, who, is_agent=False)
    parameters = dig(extra, "invocation_params")
    found = Exchange(
        model=label(dig(metadata, "ls_model_name") or dig(parameters, "model") or dig(given, "model")),
        usage=usage.from_object(get("token_usage") or {key: run[key] for key in run if "token" in key}),
        tools=dig(parameters, "tools"),
    )
    traced.fill(found, dig(given, "prompts", 0) or given, _unwrapped(returned, "output"))
    return build.model(span, who, found)


def _unwrapped(value: object, key: str) -> object:
    """Inputs and outputs are always objects, so any other value is put under one key."""
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value
