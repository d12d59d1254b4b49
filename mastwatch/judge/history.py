"""Decisions that depend on a run's earlier checks. Those are stored, so the limits per run hold across restarts."""

from __future__ import annotations

from collections.abc import Sequence

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.answer import Answer
from mastwatch.judge.backoff import ATTEMPTS
from mastwatch.judge.check import Check
from mastwatch.judge.failures import OUTAGES
from mastwatch.judge.records import StoredCheck
from mastwatch.judge.schedule import SAMPLE_TRIGGERS, Job


def is_within_cap(job: Job, earlier: Sequence[StoredCheck], config: JudgeConfig) -> bool:
    """Each trigger has its own cap, so that a rule's warnings cannot use up the sample's checks."""
    alike = [check for check in earlier if (check.trigger, check.over) == (job.trigger, job.over)]
    if job.trigger == "failure":
        # Any check of the finished run has looked for its cause.
        alike = [check for check in earlier if check.over]
    if job.over:
        return len(alike) < ATTEMPTS and all(check.outcome in OUTAGES for check in alike)
    used = sum(check.outcome not in OUTAGES or check.dollars > 0 for check in alike)
    if job.paged and config.explain_failures and not any(check.cause for check in earlier):
        # A looping run may never end, so whoever was paged cannot wait for the final check. Allow one extra check to
        # find the cause.
        return used <= config.warning_checks_per_run
    return used < (config.periodic_checks_per_run if job.trigger == "periodic" else config.warning_checks_per_run)


def modes_found(job: Job, earlier: Sequence[StoredCheck]) -> set[str]:
    """Return the modes found by earlier checks. The sample's checks are kept apart from the others."""
    alike = (check for check in earlier if (check.trigger in SAMPLE_TRIGGERS) == (job.trigger in SAMPLE_TRIGGERS))
    return {verdict.mode for check in alike for verdict in check.verdicts if verdict.answer == "yes"}


def sample_answers(job: Job, check: Check, found: set[str]) -> dict[str, Answer]:
    """Return a sampled run's final answers.

    An earlier yes is kept, since the last check may not see the run's middle.
    """
    if job.trigger != "end" or check.error:
        return {}
    return {verdict.mode: "yes" if verdict.mode in found else verdict.answer for verdict in check.verdicts}
