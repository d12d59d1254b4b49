"""SWE-agent's `.traj`: the steps in `trajectory`, and the prompts from `history`."""

from __future__ import annotations

from mastwatch.events import Event, as_text, canonical_args
from mastwatch.ingest.files.reading import Reading, Record
from mastwatch.providers.messages import Message, read_message
from mastwatch.values import amount, count, dig, label, objects

NAME = "SWE-agent"


def recognises(record: Record) -> bool:
    steps = record.get("trajectory")
    return isinstance(steps, list) and (dig(steps, 0, "thought") is not None or (not steps and "history" in record))


def read(record: Record, reading: Reading) -> None:
    chat = reading.new_chat()
    for raw in objects(record.get("history")):
        if not raw.get("is_demo"):
            if raw.get("role") == "assistant":
                break
            chat.read(read_message(raw))
    for step in objects(record["trajectory"]):
        action, thought = label(step.get("action")).strip(), label(step.get("thought")).strip()
        chat.reply(Message("assistant", text=thought, hidden=bool(action)))
        if action:
            tool, args = action.split(maxsplit=1)[0], canonical_args({"command": action})
            result, seconds = as_text(step.get("observation")), amount(step.get("execution_time"))
            chat.add(Event(kind="tool", tool=tool, args=args, result=result, duration=seconds))
    # Tokens are recorded only for the whole run, so the last reply carries them.
    totals = dig(record, "info", "model_stats")
    if sent := count(dig(totals, "tokens_sent")):
        received, dollars = count(dig(totals, "tokens_received")), amount(dig(totals, "instance_cost"))
        chat.set_usage(Event(kind="model", input_tokens=sent, output_tokens=received, dollars=dollars))
    if status := label(dig(record, "info", "exit_status")):
        chat.add(Event(kind="run_end") if status == "submitted" else Event(kind="run_end", error=True, result=status))
    chat.close()
