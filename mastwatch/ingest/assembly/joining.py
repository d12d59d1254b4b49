"""Decide which run an observation belongs to."""

from __future__ import annotations

from collections.abc import Sequence, Set

import msgspec

from mastwatch.bounded import Table
from mastwatch.events import run_id, stable_id
from mastwatch.ingest.assembly import duplicates
from mastwatch.ingest.assembly.duplicates import Report
from mastwatch.ingest.assembly.run import Output, Run, instructions_digest
from mastwatch.ingest.observation import Continuation, Observation, in_scope
from mastwatch.providers.conversations import Conversations, ConversationsState
from mastwatch.values import digest

_MAX_LINKS = 100_000
_LINK_SECONDS = 600.0
"""Longer than exporters and Collectors go on retrying by default."""
_REPLY_SECONDS = 60.0
_MAX_SIBLINGS = 1000
_MAX_KEYS = 8
_MAX_AGENT_NAMES = 10_000
_UNIQUE_ID_CHARS = 24
"""A shorter call id may be `call_0` or `search_1` in every conversation."""
_CONVERSATION_PAUSE = 600.0
"""For calls with no shared trace, a conversation id that returns after this long begins a new run."""


class JoiningState(msgspec.Struct, array_like=True):
    runs: list[tuple[str, tuple[float, Run]]]
    links: list[tuple[str, tuple[float, str]]]
    offers: list[tuple[str, tuple[float, str]]]
    replies: list[tuple[str, tuple[float, tuple[str, Report]]]]
    conversations: ConversationsState[str] = msgspec.field(default_factory=ConversationsState)
    agent_names: list[tuple[str, tuple[float, str]]] = []


class Joiner:
    def __init__(self, max_runs: int, forget_seconds: float) -> None:
        self.runs: Table[str, Run] = Table(max_runs, forget_seconds)
        # Three ways to find a run's key. `_links` is by another trace or parent span of the run. `_offers` is by what
        # the run's next call is expected to contain, such as a tool call's id. `_replies` is by the ids of its latest
        # replies.
        self._links: Table[str, str] = Table(max(_MAX_LINKS, max_runs), _LINK_SECONDS)
        self._offers: Table[str, str] = Table(4 * max_runs, forget_seconds)
        self._replies: Table[str, tuple[str, Report]] = Table(_MAX_LINKS, _REPLY_SECONDS)
        self._conversations: Conversations[str] = Conversations(max_runs)
        """The keys of the runs that a gateway reports, indexed by what their next request will contain."""
        self._agent_names: Table[str, str] = Table(_MAX_AGENT_NAMES)
        """By service and instructions: the agent that earlier runs turned out to be, or "" if they differed."""

    def add_call(self, observed: Observation, now: float, out: Output, *, muted: bool) -> Run | None:
        """Add a tool or model call to its run, which is returned unless the call was a duplicate."""
        report = duplicates.model_report(observed) if observed.kind == "model" else None
        marks = duplicates.marks(observed) if report and not observed.session else ()
        duplicate = self._duplicate(report, marks) if report else None
        if duplicate and not _may_join(observed, duplicate[0]):
            duplicate = None
        run = self._run_for(observed, duplicate[0] if duplicate else None, now, out)
        if run is None:
            return None
        self._keep(run, now, out)
        if observed.channel and not run.is_first_report(observed):
            return None
        run.muted |= muted
        run.learn_whose(observed.events[0])
        if report is None:
            if not observed.parent and observed.events[0].run:
                self._offers.put(_conversation_key(observed), run.key, now)
            run.add_tool(observed, out)
        else:
            if duplicate is None:
                for mark in marks:
                    self._replies.put(mark, (run.key, report), now)
            if observed.continuation:
                owner, position, keys = msgspec.structs.astuple(observed.continuation)
                self._conversations.expect_keys(owner, position, keys, run.key, failed=not observed.reply)
            elif not observed.session:
                self._offer(run, observed, now, is_duplicate=duplicate is not None)
            run.add_model(observed, report, out, duplicate[1] if duplicate else None)
        return run

    def _run_for(self, observed: Observation, run_of_duplicate: Run | None, now: float, out: Output) -> Run | None:
        """Find or begin a call's run. Return `None` if the call has been read before."""
        if observed.continuation:
            # A gateway's request is identified by its span, since a client may send many conversations in one trace.
            if observed.span in self._links:
                return None
            link = observed.span
            run = run_of_duplicate or self._conversation_of(observed, observed.continuation)
        else:
            link = self._key_of(observed)
            run = self._own_run(observed, now, out) or run_of_duplicate or self._continued(observed)
        if run is None or not _may_join(observed, run):
            run = self._begin(link, observed)
            if _is_stray(observed):
                out.blind_spots["run_split"] += 1
            run.is_new(observed.span)
        elif (observed.end <= run.began_after and run.began_after) or not run.is_new(observed.span):
            return None
        elif run.ended is not None and observed.start > run.ended:
            earlier, run = run, self._begin(run.key, observed)
            run.execution, run.began_after = stable_id(run.key, observed.span), earlier.ended or 0.0
            run.seen = earlier.seen
        if observed.continuation or (run.key != link and not observed.session and link not in self.runs):
            self._links.put(link, run.key, now)
        return run

    def add_scope(self, observed: Observation, out: Output) -> None:
        run = self._by_trace(observed)
        if run is None or observed.end <= run.began_after:
            return
        if observed.events:
            run.learn_whose(observed.events[0])
        if observed.parent:
            ends_agent = observed.events and observed.events[0].kind == "run_end"
            if ends_agent and not (run.enclosing and (run.enclosing.time or 0) > observed.end):
                run.enclosing = msgspec.structs.replace(observed.events[0], time=observed.end)
            return
        for each in [run, *filter(None, map(self.runs.get, run.siblings))]:
            # A hand-written loop may open a span for each turn, and then goes on in the next trace.
            if each.ended is None and (observed.final or not each.expects_more):
                self._learn_name(each, observed)
                each.end(observed, out)
                self._withdraw(each)

    def _learn_name(self, run: Run, root: Observation) -> None:
        """Remember an agent that is named only when its run is over, so that its next runs have the name at once."""
        name = root.events[0].agent if root.events else ""
        if name and not run.first_agent and len(run.instructed) == 1:
            key = digest(run.service, next(iter(run.instructed.values())).hex())
            self._agent_names.put(key, name if self._agent_names.get(key) in (None, name) else "")

    def _conversation_of(self, observed: Observation, request: Continuation) -> Run | None:
        key, is_retry = self._conversations.take(request.owner, request.position) or ("", False)
        if is_retry:
            # The results in its input were counted with the first attempt.
            results = observed.results()
            observed.events = [event for event in observed.events if event not in results]
        return self.runs.get(key)

    def _keep(self, run: Run, now: float, out: Output) -> None:
        _, evicted = self.runs.put(run.key, run, now) or ("", None)
        if evicted is not None and evicted.ended is None:
            evicted.flush(out, evicted.latest)
            out.blind_spots["runs_evicted"] += 1

    def _begin(self, key: str, observed: Observation) -> Run:
        head = observed.events[0]
        # A session or conversation id can be reused after its last run is forgotten, so the span is part of the id.
        execution = key if key == observed.trace else stable_id(key, observed.span)
        run = Run(
            key,
            head.service,
            head.run or observed.trace,
            execution,
            head.release,
            first_agent=head.agent,
            trace=observed.trace,
        )
        if self._agent_names and head.kind == "instructions" and not head.agent:
            run.naming.acting = self._agent_names.get(digest(head.service, instructions_digest(head).hex())) or ""
        return run

    def _key_of(self, observed: Observation) -> str:
        """Return the session or trace. If that is another team's run, the sender's own part has a key of its own."""
        key = observed.session or observed.trace
        if observed.sender_scope and (run := self._by_key(key, observed)) and not _may_join(observed, run):
            return stable_id(key, *observed.sender_scope)
        return key

    def _by_trace(self, observed: Observation) -> Run | None:
        return self._by_key(self._key_of(observed), observed)

    def _by_key(self, key: str, observed: Observation) -> Run | None:
        run = self.runs.get(key)
        if run is None and not observed.session and (linked := self._links.get(key)):
            return self.runs.get(linked)
        return run

    def _own_run(self, observed: Observation, now: float, out: Output) -> Run | None:
        """Return the trace's run. If a batch job runs many conversations in one trace, return this conversation's."""
        run, head = self._by_trace(observed), observed.events[0]
        if run is None or head.run == run.name or observed.session:
            return run
        if not head.run:
            return (self.runs.get(self._links.get(observed.parent) or "") if run.siblings else None) or run
        key = stable_id(run.key, head.run)
        sibling = self.runs.get(key)
        if sibling is None:
            # A sub-agent may have its own conversation id, but the same agent with a new id has begun a new run.
            if head.agent != run.first_agent or run.name == observed.trace or observed.inherited_since is not None:
                return run
            sibling = self._begin(key, observed)
            run.siblings = [*run.siblings[-_MAX_SIBLINGS:], key]
        self._keep(run, now, out)
        self._links.put(observed.parent, key, now)
        return sibling

    def _duplicate(self, report: Report, marks: Sequence[str]) -> tuple[Run, Report] | None:
        for mark in marks:
            key, earlier = self._replies.get(mark) or ("", None)
            if earlier and duplicates.nested(earlier, report) and (run := self.runs.get(key)):
                return run, earlier
        return None

    def _continued(self, observed: Observation) -> Run | None:
        """Return the existing run that a call in a new trace continues, if any."""
        if not self._offers:
            return None
        head = observed.events[0]
        answered = [event.call_id for event in observed.results() if event.call_id][:_MAX_KEYS]
        keys = [digest(head.service, observed.opening, call_id) for call_id in answered]
        keys += [digest(head.service, "", call_id) for call_id in answered if len(call_id) >= _UNIQUE_ID_CHARS]
        if not observed.parent and observed.earlier_reply:
            keys.append(digest(head.service, observed.opening, observed.earlier_reply))
        if observed.first_call:
            keys.append(digest(head.service, observed.opening, observed.first_call))
        for key in keys:
            run = self.runs.get(self._offers.get(key) or "")
            if run and run.ended is None and (not head.run or head.run == run.name or run.name == run.key):
                return run
        if observed.parent or not head.run or observed.session:
            return None
        run = self.runs.get(self._offers.get(_conversation_key(observed)) or "")
        if run is None or run.ended is not None or observed.start - run.latest > _CONVERSATION_PAUSE:
            return None
        starts_afresh = observed.opening and not observed.earlier_reply and head.agent == run.first_agent
        return None if starts_afresh and not run.expects_more else run

    def _offer(self, run: Run, observed: Observation, now: float, *, is_duplicate: bool) -> None:
        if observed.end < run.latest_model or run.ended is not None:
            return
        asked = [event.call_id for event in observed.events if event.kind == "call_start" and event.call_id]
        service = observed.events[0].service
        # The next call may come without the opening: as a tool span, or with the history kept by the provider.
        openings = dict.fromkeys((observed.opening, ""))
        keys = [digest(service, opening, call_id) for call_id in asked[:_MAX_KEYS] for opening in openings]
        if observed.first_call and not observed.reply:
            keys.append(digest(service, observed.opening, observed.first_call))
        if not observed.parent:
            if observed.reply and not asked:
                keys.append(digest(service, observed.opening, observed.reply))
            if observed.events[0].run:
                keys.append(_conversation_key(observed))
        if keys or not is_duplicate:
            self._withdraw(run)
            run.offers = keys
            for key in keys:
                self._offers.put(key, run.key, now)

    def _withdraw(self, run: Run) -> None:
        for key in run.offers:
            if self._offers.get(key) == run.key:
                self._offers.pop(key)
        run.offers = []

    def expire(self, now: float) -> None:
        for table in (self.runs, self._links, self._offers, self._replies):
            table.expire(now)

    def keys_of(self, run_ids: Set[str]) -> set[str]:
        return {key for key, run in self.runs.items() if run_id(run.service, run.name, run.execution) in run_ids}

    def dump(self, without_keys: Set[str]) -> JoiningState:
        runs = [entry for entry in self.runs.dump() if entry[0] not in without_keys]
        tables = self._links.dump(), self._offers.dump(), self._replies.dump()
        return JoiningState(runs, *tables, self._conversations.dump(), self._agent_names.dump())

    def load(self, state: JoiningState) -> None:
        self.runs.load(state.runs)
        self._links.load(state.links)
        self._offers.load(state.offers)
        self._replies.load(state.replies)
        self._conversations.load(state.conversations)
        self._agent_names.load(state.agent_names)


def _may_join(observed: Observation, run: Run) -> bool:
    return in_scope(run.service, observed.sender_scope)


def _conversation_key(observed: Observation) -> str:
    return stable_id("conversation", observed.events[0].service, observed.events[0].run)


def _is_stray(observed: Observation) -> bool:
    """Whether a run's first call probably belongs to another run: it has tool results, or nothing to join it by."""
    if observed.kind == "model" and observed.results():
        return True
    return not (observed.parent or observed.session or observed.has_content or observed.events[0].run)
