"""Every detector, on one run: measure each event, score it, and let the detectors see it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import get_args

import msgspec

from mastwatch.bounded import keep_latest
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors import custom
from mastwatch.detectors.asks_again import AsksAgain
from mastwatch.detectors.ceiling import Ceiling
from mastwatch.detectors.cut_off import CutOff
from mastwatch.detectors.deadlock import Deadlock
from mastwatch.detectors.drift import Drift
from mastwatch.detectors.early_end import EarlyEnd
from mastwatch.detectors.failing_tool import FailingTool
from mastwatch.detectors.false_success import FalseSuccess
from mastwatch.detectors.history_loss import HistoryLoss
from mastwatch.detectors.hung_call import HungCall
from mastwatch.detectors.loop.detector import LoopDetector
from mastwatch.detectors.nested_calls import NestedCalls
from mastwatch.detectors.old_client import OldClient
from mastwatch.detectors.overrides import rules_for
from mastwatch.detectors.policy import AllowedTools, RequiredStep
from mastwatch.detectors.provider import EmptyReply, Provider
from mastwatch.detectors.recovery import LOOP, RECOVERY_STEPS, Recovery, opens_incident, topic_of
from mastwatch.detectors.repeated_write import RepeatedWrite
from mastwatch.detectors.reset import Reset
from mastwatch.detectors.sentences import LOOPS
from mastwatch.detectors.spawning import Spawning
from mastwatch.detectors.step import Rule, ScoredStep
from mastwatch.detectors.stepper import Stepper
from mastwatch.detectors.stutter import Stutter
from mastwatch.events import Event, Kind
from mastwatch.findings import SECOND_OPINION, Signal

Failed = Callable[[str, Exception], None]


class _Rules(msgspec.Struct, array_like=True, gc=False):
    """The loop detector comes first, because the others read whether it took a step for progress or for a wait."""

    loop: LoopDetector
    cut_off: CutOff
    deadlock: Deadlock
    spawning: Spawning
    failing_tool: FailingTool
    repeated_write: RepeatedWrite
    stutter: Stutter
    reset: Reset
    asks_again: AsksAgain
    history_loss: HistoryLoss
    false_success: FalseSuccess
    early_end: EarlyEnd
    allowed_tools: AllowedTools
    required_step: RequiredStep
    drift: Drift
    provider: Provider
    empty_reply: EmptyReply
    hung_call: HungCall
    nested_calls: NestedCalls
    old_client: OldClient
    ceiling: Ceiling


_RULES: list[type[Rule]] = [field.type for field in msgspec.structs.fields(_Rules)]
_BY_KIND = {kind: [at for at, rule in enumerate(_RULES) if kind in rule.kinds] for kind in get_args(Kind)}
# The loop detector signs talk as `dialogue`. The last four look beyond a run's own steps, and are the engine's.
_NAMES = [*dict.fromkeys(rule.name for rule in _RULES), "dialogue", "budget", "across_runs", "baseline", SECOND_OPINION]
_WARNINGS_KEPT = 24
WARNINGS_COUNTED = 8
# Up to this many loops, or hung calls, each get a warning of their own. A loop's is what a guard nudges at.
_SEPARATE_WARNINGS = 16


def detector_names(config: DetectionConfig) -> list[str]:
    """Return every detector's name. Raises `ValueError` for a custom one that cannot be loaded, or an unknown name."""
    names = list(_NAMES)
    for path in config.custom:
        name = custom.load(path).name
        if name in (*names, "judge"):
            raise ValueError(f"bad setting detection.custom: the name of {path}, {name!r}, is taken")
        names.append(name)
    lists = {f"overrides.{at}.disabled": override.disabled for at, override in enumerate(config.overrides)}
    for key, disabled in {"disabled": config.disabled, **lists}.items():
        if unknown := [name for name in disabled or () if name not in names]:
            raise ValueError(f"bad setting detection.{key}: no detector {unknown[0]!r}; there are {', '.join(names)}")
    return names


class Suite(msgspec.Struct, dict=True):
    """No I/O and no clock. The state is bounded, and the same events give the same signals.

    It says what it sees. Whether a signal opens an incident, or repeats one that is open, is the engine's business.
    """

    stepper: Stepper = msgspec.field(default_factory=Stepper)
    rules: _Rules = msgspec.field(default_factory=lambda: _Rules(*(rule() for rule in _RULES)))  # type: ignore[arg-type]
    recoveries: dict[str, Recovery] = {}
    """By topic, each problem that has been signalled and that the run has not recovered from."""
    got_new_result: bool = False
    """The latest call that was made again got a result that it had not had before."""
    warnings: dict[tuple[str, str, str, str | None], int] = {}
    counted: list[tuple[str, str | None, int | None]] = []
    """The pattern, tool and first event of each warning that may go on counting."""

    def __post_init__(self) -> None:
        # No snapshot holds these.
        self.patience = 1.0
        """How many times the usual number of rounds a loop may run. A second opinion of "working" raises it."""
        self.step: ScoredStep | None = None
        """The latest event, as the detectors saw it. The engine clears it once it has been read, to free its memory."""
        self.recounts: Sequence[Signal] = ()
        """Earlier warnings, as the latest event has left them."""
        self._custom = custom.CustomDetectors()

    @property
    def suspicious(self) -> bool:
        """Whether the run's latest steps are doubtful enough to be worth a second opinion."""
        return self.rules.loop.suspicious

    @property
    def open_call_deadline(self) -> float | None:
        """The event time at which the earliest open call counts as hung."""
        return self.rules.hung_call.deadline

    def still_sees(self, topic: str) -> bool:
        """Whether the run has yet to recover from what was signalled on this topic. It never does from a ceiling."""
        return topic in self.recoveries or topic == Ceiling.name

    def dump(self) -> bytes:
        """Return the state of the built-in detectors. A custom detector's can only be rebuilt from the events."""
        return msgspec.msgpack.encode(self)

    @classmethod
    def load(cls, packed: bytes) -> Suite:
        """Raises `msgspec.DecodeError`."""
        return msgspec.msgpack.decode(packed, type=cls)

    def handover(self) -> bytes:
        """Return what the conversation's next run should know."""
        rules = self.rules
        return msgspec.msgpack.encode(
            (rules.required_step, rules.asks_again, rules.reset, rules.history_loss, rules.drift)
        )

    def take_over(self, packed: bytes) -> None:
        """Go on from an earlier run of the conversation. What another release handed over may be ignored."""
        try:
            steps, facts, openings, inputs, compliance = msgspec.msgpack.decode(
                packed, type=tuple[RequiredStep, AsksAgain, Reset, HistoryLoss, Drift]
            )
        except msgspec.DecodeError:
            return
        self.rules.required_step.carry_on(steps)
        self.rules.asks_again.carry_on(facts)
        self.rules.reset.carry_on(openings)
        self.rules.history_loss.carry_on(inputs)
        self.rules.drift.carry_on(compliance)

    def tick(self, event_time: float, config: DetectionConfig, failed: Failed) -> Sequence[Signal]:
        """Return a warning for each open call that has become overdue by this time."""
        signals = []
        try:
            while math.isfinite(event_time) and (signal := self.rules.hung_call.next_overdue(event_time)):
                signals.append(signal)
        except Exception as error:
            failed(HungCall.name, error)
        return [signal for signal in signals if signal.detector not in config.disabled and self._is_due(signal)]

    def observe(
        self, index: int, event: Event, config: DetectionConfig, failed: Failed, *, paged: bool = False
    ) -> Sequence[Signal]:
        """With `paged`, someone has been alerted to the run's loop, so detectors need not signal it again."""
        self.recounts = ()
        if event.kind in ("nudge", "instructions"):
            self.step = None
            return ()
        rules = rules_for(config, event.service, event.agent, event.tool) if config.overrides else config
        step = self.stepper.step(index, event, rules, failed)
        step.paged, step.patience, self.step = paged, self.patience, step
        detectors = msgspec.structs.astuple(self.rules)
        signals = []
        for at in _BY_KIND[step.kind]:
            try:
                if signal := detectors[at].observe(step):
                    signals.append(signal)
            except Exception as error:
                failed(detectors[at].name, error)
        if rules.custom and step.kind != "pause":
            signals += self._custom.observe(step, rules, failed)
        if self.recoveries:
            self._watch_recovery(step)
        return [signal for signal in signals if self._admit(signal, step)] if signals else ()

    def _watch_recovery(self, step: ScoredStep) -> None:
        event, measured = step.event, step.measured
        if step.kind == "tool" and measured and (step.fruitless or measured.features.same_action):
            features = measured.features
            self.got_new_result = bool(features.same_action) and not (features.same_result_shape or event.error)
        if step.kind == "run_end" and self.got_new_result and not (event.error or event.stopped_by):
            # However the model scored that result, it was what the run had been waiting for.
            self.recoveries.clear()
        elif step.fruitless:
            for recovery in self.recoveries.values():
                recovery.count_fruitless_step()
        elif step.is_step and (step.progress or measured is None) and not event.error:
            for topic, recovery in list(self.recoveries.items()):
                # A wait that gets its result is over, even if the run ends right there.
                recovery.steps_of_progress += RECOVERY_STEPS if step.ends_wait else 1
                if recovery.is_enough and not (topic == LOOP and self._is_stuck(step.rules)):
                    del self.recoveries[topic]

    def _is_stuck(self, rules: DetectionConfig) -> bool:
        return any(rule.stuck(rules) for rule in msgspec.structs.astuple(self.rules))

    def _admit(self, signal: Signal, step: ScoredStep) -> bool:
        """Return whether to pass a signal on, and start to watch for the run's recovery from it."""
        if signal.detector in step.rules.disabled:
            return False
        if signal.severity == "page":
            signal.muted = "shadow" if step.rules.shadow else None
        elif not self._is_new_warning(signal):
            return False
        if opens_incident(signal) and signal.detector != Ceiling.name:
            topic = topic_of(signal)
            known = self.recoveries.get(topic)
            # A built-in detector says through `stuck` that its problem goes on. A custom one can only signal again.
            if known is None or known.severity != "page" or signal.detector not in _NAMES:
                self.recoveries[topic] = Recovery(signal.severity)
        return True

    def _is_new_warning(self, signal: Signal) -> bool:
        """A warning about a stretch that has had one only updates the count, through `recounts`."""
        stretch = (signal.pattern, signal.tool, signal.first_event)
        if stretch in self.counted:
            self.recounts = [*self.recounts, signal]
            return False
        due = self._is_due(signal)
        if due and signal.pattern not in LOOPS and signal.count > 1 and signal.detector in _NAMES:
            self.counted = [*self.counted[1 - WARNINGS_COUNTED :], stretch]
        return due

    def _is_due(self, signal: Signal) -> bool:
        """Let through the 1st, 2nd, 4th, 8th... of one kind of warning. Provider faults thin out by themselves."""
        if signal.detector == Provider.name:
            return True
        key = (signal.detector, signal.severity, signal.pattern, signal.tool)
        count = self.warnings.get(key, 0) + 1
        keep_latest(self.warnings, key, count, _WARNINGS_KEPT)
        is_separate = signal.pattern in LOOPS or signal.detector == HungCall.name
        return not count & (count - 1) or (is_separate and count < _SEPARATE_WARNINGS)
