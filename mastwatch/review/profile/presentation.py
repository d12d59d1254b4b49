"""A profile as tables and as JSON."""

from __future__ import annotations

from mastwatch.review.profile import Profile, Rating
from mastwatch.review.profile.aspects import LEVEL_NAMES, Axis, Level
from mastwatch.review.section import Section
from mastwatch.taxonomy import MODES
from mastwatch.wording import counted

_SOURCES = {"declared": "Declared: ", "judge": "The judge: "}


def level_name(axis: Axis, level: Level) -> str:
    return "not observed" if level.value is None else f"{level.value} {LEVEL_NAMES[axis][level.value]}"


def evidence(level: Level) -> str:
    return _SOURCES.get(level.source, "") + level.evidence


def as_json(profile: Profile) -> dict[str, object]:
    return {
        "service": profile.service,
        "runs": len(profile.run_ids),
        "aspects": [
            {"name": rating.name, "viewpoint": rating.aspect.viewpoint}
            | {axis: level.value for axis, level in rating.levels.items()}
            | {"evidence": {axis: level.evidence for axis, level in rating.levels.items()}}
            | {"source": {axis: None if level.value is None else level.source for axis, level in rating.levels.items()}}
            for rating in profile.ratings
        ],
        "risks": [{"aspect": r.name, "modes": r.modes_seen, "advice": r.aspect.advice} for r in profile.risks],
        "links": [
            {"from": source, "to": target, "kind": kind, "count": count}
            for (source, target, kind), count in profile.links.most_common()
        ],
    }


def as_sections(profile: Profile) -> list[Section]:
    sections = [
        Section(
            f"{axis.capitalize()} of {profile.service}, from {counted(len(profile.run_ids), 'run')}",
            [],
            ("Aspect", "Level", "Evidence"),
            [(r.name, level_name(axis, r.levels[axis]), evidence(r.levels[axis])) for r in profile.ratings],
        )
        for axis in LEVEL_NAMES
    ]
    risks: list[tuple[str, ...]] = [(rating.name, _modes(rating), rating.aspect.advice) for rating in profile.risks]
    columns = ("Aspect", "Failure modes seen", "What would help")
    return [*sections, Section("Where autonomy exceeds alignment", [] if risks else ["Nowhere."], columns, risks)]


def _modes(rating: Rating) -> str:
    seen = (f"{mode} {MODES[mode].name} ({counted(runs, 'run')})" for mode, runs in rating.modes_seen.items())
    return ", ".join(seen) or "none"
