"""What the four model APIs have in common: a request, a reply, and the interface that reads them."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import msgspec

from mastwatch.events import Event, as_text
from mastwatch.providers.history import History, plain
from mastwatch.providers.messages import Message, read_message
from mastwatch.providers.usage import Usage
from mastwatch.values import dig, label

_MAX_SYSTEM_MESSAGES = 16
_LONG_FIELDS = ("tools", "system", "instructions", "systemInstruction", "system_instruction")
_UNDECODED_FIELDS: msgspec.json.Decoder[dict[str, Any]] = msgspec.json.Decoder(dict[str, msgspec.Raw])


def is_retried(status: int) -> bool:
    """Whether the providers' SDKs try a request again after this HTTP status."""
    return status >= 500 or status in (408, 409, 429)


class Request(msgspec.Struct, kw_only=True):
    history: History
    model: str = ""
    system: Any = None
    """The system prompt, where the API keeps it outside the history. This and `tools` may be undecoded JSON."""
    tools: Any = None
    user: str = ""
    session: str = ""
    """The client's own id for the session."""
    conversation: str = ""
    """The id of a conversation that the provider stores."""
    follows: tuple[str, ...] = ()
    """The ids of what the request says that it continues, such as its `previous_response_id`."""
    is_partial: bool = False
    """The provider stores the history, and the request holds only what is new."""
    forces_tool: bool = False
    """The reply must call one given tool, which is also how structured output is asked for."""
    is_compaction: bool = False
    """It asks for the history to be compacted, and not for the agent's next step."""
    in_background: bool = False
    """The reply is fetched by a later request."""

    @property
    def has_tools(self) -> bool:
        # Undecoded JSON this short is `null` or an empty list.
        return len(self.tools) > len("null") if isinstance(self.tools, msgspec.Raw) else bool(self.tools)

    def system_messages(self) -> range:
        """Return the positions of the system messages that the history begins with."""
        limit = min(len(self.history), _MAX_SYSTEM_MESSAGES)
        return range(next((at for at in range(limit) if self.history.summary(at).role != "system"), limit))

    def prompt(self) -> str:
        system = plain(self.system)
        given = read_message(system if isinstance(system, dict) and "parts" in system else {"content": system})
        return "\n".join(filter(None, [given.text, *(self.history.message(at).text for at in self.system_messages())]))

    def tool_definitions(self) -> list[Any]:
        """Gemini groups its functions inside one tool, and the Responses API may group them in namespaces."""
        tools, found = plain(self.tools), []
        listed = dig(tools, "tools") or tools
        for tool in listed if isinstance(listed, list) else ():
            group = dig(tool, "functionDeclarations") or dig(tool, "function_declarations") or dig(tool, "tools")
            found += group if isinstance(group, list) else [tool]
        return found


class Reply(msgspec.Struct, kw_only=True):
    messages: list[Message] = []
    """One, or for the Responses API one for each output item."""
    id: str = ""
    item_ids: tuple[str, ...] = ()
    """A later request may name the reply's items by these, in place of repeating them."""
    model: str = ""
    usage: Usage = msgspec.field(default_factory=Usage)
    stop_reason: str = ""
    error: str | None = None
    is_cut: bool = False
    """The response ended before the reply did."""
    is_pending: bool = False
    """The provider is still working on it."""
    is_unfinished: bool = False
    """The client is expected to send it back as it is, for the model to go on."""
    awaits_approval: bool = False

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages if message.text)

    @property
    def calls(self) -> list[Event]:
        """The calls that the client is asked to make."""
        answered = {result.call_id for message in self.messages for result in message.results}
        return [call for message in self.messages for call in message.calls if call.call_id not in answered]

    @property
    def served(self) -> list[Event]:
        """The calls that the provider made itself, and their results. A result may come only in the next reply."""
        answered = {result.call_id for message in self.messages for result in message.results}
        events: list[Event] = []
        for message in self.messages:
            events += [*message.served, *(call for call in message.calls if call.call_id in answered), *message.results]
        return events

    @property
    def size(self) -> int:
        calls = (call for message in self.messages for call in (*message.calls, *message.served))
        return len(self.text) + sum(len(call.args or "") for call in calls)


class Stream(ABC):
    """Builds the body that the API would have sent unstreamed. A stream that was cut short gives a part of it."""

    is_complete = False
    """Its last event has come. A client may act on that before the connection ends."""

    @abstractmethod
    def add(self, event: Any) -> None:
        """Take the JSON value of one event, or its text if it is not JSON."""

    @abstractmethod
    def body(self) -> dict[str, Any]: ...


class Api(ABC):
    name: ClassVar[str]
    history_field: ClassVar[str]
    read_fields: ClassVar[tuple[str, ...]]
    """The other fields of a request's body that `read_request` reads."""
    stream: ClassVar[type[Stream]]

    @abstractmethod
    def serves(self, path: str) -> bool:
        """Whether a POST to this path asks for a model's reply. A gateway may put anything before the API's part."""

    @abstractmethod
    def read_request(self, body: Mapping[str, Any], path: str = "") -> Request: ...

    @abstractmethod
    def read_reply(self, body: Mapping[str, Any]) -> Reply: ...

    @abstractmethod
    def with_advice(self, item: Any, text: str) -> list[Any] | None:
        """Return the items that replace `item` so that the model reads `text`, or `None` if the model wrote it."""

    @abstractmethod
    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        """Return an error in the shape that the API's clients expect."""

    def decode_request(self, body: bytes, path: str = "") -> Request:
        """Read a request's JSON, leaving its messages, system prompt and tools undecoded until they are needed.

        Raises `ValueError` or `RecursionError` if it is not the JSON of a request.
        """
        try:
            return self.read_request(msgspec.structs.asdict(self._decoder.decode(body)), path)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Only the standard parser accepts the unpaired surrogates that JavaScript's `slice` leaves.
            return self.read_request(msgspec.convert(json.loads(body), dict[str, Any]), path)

    def advised(self, history: History, advice: Mapping[int, str]) -> list[Any]:
        """Return the history's items, with each piece of advice in the item at its position."""
        items = list(history.items)
        for at, text in sorted(advice.items(), reverse=True):
            items[at : at + 1] = self.with_advice(history.item(at), text) or [items[at]]
        return items

    def advised_request(self, body: bytes, advice: Mapping[int, str]) -> bytes:
        """Return a request's JSON with advice in its history. Every other item and field keeps its bytes."""
        items = self.advised(self.decode_request(body).history, advice)
        try:
            return msgspec.json.encode(_UNDECODED_FIELDS.decode(body) | {self.history_field: items})
        except msgspec.DecodeError:
            return json.dumps(json.loads(body) | {self.history_field: items}).encode()

    def history(self, body: Mapping[str, Any]) -> History:
        given = body.get(self.history_field)
        if isinstance(given, str):
            return History([{"role": "user", "content": given}])
        return History([given] if isinstance(given, dict) else given if isinstance(given, list | tuple) else [])

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        fields: list[Any] = [(self.history_field, list[msgspec.Raw] | str | dict[str, Any] | None, None)]
        fields += [(name, msgspec.Raw if name in _LONG_FIELDS else Any, None) for name in self.read_fields]
        return msgspec.json.Decoder(msgspec.defstruct("Body", fields))


def error_text(error: object) -> str | None:
    """Return the `error` of a reply or of a stream's event as text."""
    return (label(dig(error, "message")) or as_text(error)) if error else None
