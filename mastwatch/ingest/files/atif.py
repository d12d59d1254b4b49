"""The Agent Trajectory Interchange Format (ATIF), in which Harbor and Terminal-Bench save any agent's run.

A step of the agent holds one reply, with its tool calls, their results and its token counts.
"""

from __future__ import annotations

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.command_output import read_report
from mastwatch.ingest.files.chat import Chat
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.ingest.files.times import time_of
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import amount, count, dig, first, label, objects

NAME = "ATIF"


def recognises(record: Record) -> bool:
    return label(record.get("schema_version")).upper().startswith(NAME) and "steps" in record


def read(record: Record, reading: Reading, conversation: str = "") -> None:
    chat = reading.new_chat(label(first(record, "trajectory_id", "session_id")))
    chat.conversation = conversation or label(record.get("session_id"))
    chat.tools, model_name = dig(record, "agent", "tool_definitions"), label(dig(record, "agent", "model_name"))
    steps = objects(record.get("steps"))
    try:
        # A trajectory that continues another begins with copies of its steps, which must not be counted again.
        for step in (step for step in steps if not step.get("is_copied_context")):
            _read_step(step, model_name, chat)
        totals = record.get("final_metrics")
        if isinstance(totals, dict) and not any(step.get("metrics") for step in steps):
            counts = {key.removeprefix("total_"): value for key, value in totals.items()}
            chat.set_usage(_model_event(counts, model_name))
    finally:
        chat.close()
    for subagent in objects(record.get("subagent_trajectories")):
        read(subagent, reading, chat.conversation)


def _read_step(step: Record, model_name: str, chat: Chat) -> None:
    chat.time = time_of(step.get("timestamp")) or chat.time
    source = label(step.get("source")).strip().lower()
    message = read_message({"role": "assistant" if source == "agent" else source, "content": step.get("message")})
    if source != "agent":
        chat.read(message)
        return
    message.calls = [
        Event(
            kind="call_start",
            tool=label(call.get("function_name")),
            args=canonical_args(call.get("arguments")),
            call_id=label(call.get("tool_call_id")) or f"call {number}",
        )
        for number, call in enumerate(objects(step.get("tool_calls")))
    ]
    message.hidden |= bool(step.get("reasoning_content"))
    if step.get("llm_call_count") == 0:
        # The harness took this step without asking the model.
        chat.reply(message, more=True)
    else:
        chat.reply(message, _model_event(step.get("metrics"), label(step.get("model_name")) or model_name))
    _read_results(step, message.calls, chat)


def _read_results(step: Record, calls: list[Event], chat: Chat) -> None:
    results = objects(dig(step, "observation", "results"))
    for from_end, raw in enumerate(results, -len(results)):
        text = read_message({"content": raw.get("content")}).text
        if not calls:
            # The agent wrote its action in its text, or the harness is complaining that it did not.
            chat.unattended = True
            chat.read(Message("user", text=text))
            chat.unattended = False
            continue
        # Results without ids are matched from the end, since one terminal's output may follow several commands.
        call_id = label(raw.get("source_call_id")) or calls[max(from_end, -len(calls))].call_id
        result = Event(kind="tool", call_id=call_id, result=text)
        # The format has no field for a failure, so converters put one in `extra`.
        result.error = bool(dig(raw, "extra", "is_error") or dig(raw, "extra", "tool_result_is_error"))
        result.error |= len(calls) == 1 and bool(dig(step, "extra", "tool_result_is_error"))
        read_report(result)
        chat.answer(result)


def _model_event(metrics: object, model_name: str) -> Event:
    return Event(
        kind="model",
        model=model_name or None,
        input_tokens=count(dig(metrics, "prompt_tokens")),
        output_tokens=count(dig(metrics, "completion_tokens")),
        cache_read_tokens=count(dig(metrics, "cached_tokens")),
        cache_write_tokens=count(dig(metrics, "extra", "cache_creation_input_tokens")),
        dollars=amount(dig(metrics, "cost_usd")),
    )
