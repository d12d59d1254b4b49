"""The words by which a run can be found. Any part of one matches, through the database's own trigram index."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.store.database import chunks, placeholders
from mastwatch.store.schema import run_words, runs

MAX_WORDS = 400
MAX_NAME_WORDS = 12
TRIGRAM_CHARS = 3

_NAME_WORD = re.compile(r"[^\W\d_]+|\d+")
# These markers surround each word of a run's name. They are capital letters, which cannot occur in any other stored
# word or in a search, since both are folded to lower case. They must be letters, because PostgreSQL's index sees only
# letters and digits. The control character makes that index treat the marker as the start of a word.
_START, _END = "\x02Q", "Z"

# SQLite's index is a table of its own, which triggers keep up to date.
_trigrams = sa.table("run_trigrams", sa.column("rowid"), sa.column("words"))


def of_run(record: RunRecord) -> list[str]:
    names = (record.id, record.name, record.conversation, record.user, record.trace_id)
    return [*names, *record.tags, *record.agents, *record.tools]


def to_index(record: RunRecord) -> list[str]:
    """Return the words to index. Those of the run's name are added again between markers, so that they rank first."""
    marked = (f"{_START}{word}{_END}" for word in _name_words(record.name))
    return [*marked, *_split(" ".join(of_run(record)))]


def add(connection: sa.Connection, names: Mapping[str, Iterable[str]]) -> None:
    """Make each run, given by its id, findable by `to_index`'s words too. New runs must come in order of arrival."""
    for chunk in chunks(list(names)):
        query = f"SELECT run_id, words FROM {run_words.name} WHERE run_id IN ({placeholders(connection, len(chunk))})"
        stored = {row.run_id: row.words for row in connection.exec_driver_sql(query, tuple(chunk))}
        values: list[str] = []
        for run_id in chunk:
            known = stored.get(run_id, "")
            words = " ".join(list(dict.fromkeys([*known.split(), *names[run_id]]))[:MAX_WORDS])
            if words != known:
                values += run_id, words
        if values:
            # All rows go in one statement, because SQLite writes out a segment of its index after each statement.
            rows = ", ".join([f"({placeholders(connection, 2)})"] * (len(values) // 2))
            connection.exec_driver_sql(
                f"INSERT INTO {run_words.name} (run_id, words) VALUES {rows} "
                "ON CONFLICT (run_id) DO UPDATE SET words = excluded.words",
                tuple(values),
            )


def matching(
    connection: sa.Connection, query: sa.Select[Any], text: str, before: tuple[float, str] | None, *, use_index: bool
) -> Iterator[sa.Select[Any]]:
    """Narrow a query on runs to those that have every word of `text`. Yield one query for each rank, the best first.

    The best matches have the words in their name, the next have words in their name that begin with them, and the rest
    have them anywhere. Within a rank, the most recently stored run comes first. `before` is the `(began, id)` of the
    last run already seen. Pass `use_index=False` if the query is already narrowed to a few runs, which is quicker.
    """
    anywhere, name_words = _split(text), _name_words(text)
    ranks = [[*anywhere, *(f"{_START}{word}{end}" for word in name_words)] for end in (_END, "")] if name_words else []
    ranks.append(anywhere)
    last = connection.execute(run_words.select().where(run_words.c.run_id == before[1])).first() if before else None
    if before and not last:
        # The run that ended the last page of results has been deleted since.
        query = query.where(runs.c.began <= before[0])
    for place, wanted in enumerate(ranks):
        # Each rank's condition also matches all better ranks, so excluding the previous rank is enough.
        better = ranks[place - 1] if place else None
        if last and wanted is not anywhere and not all(word in last.words for word in wanted):
            continue
        ranked, order = _having(
            query.where(_has_all(connection, wanted)), wanted, use_index and connection.dialect.name == "sqlite"
        )
        if last:
            ranked, last = ranked.where(order < last.seq), None
        yield (ranked.where(~_has_all(connection, better)) if better else ranked).order_by(order.desc())


def where_found(record: RunRecord, text: str) -> list[tuple[str, str]]:
    """Return the label and the value of each field that has a word of `text` which the run's name lacks."""
    missing = [word for word in _split(text) if word not in _fold(record.name)]
    return [(label, value) for label, value in _fields(record) if any(word in _fold(value) for word in missing)]


def _having(
    query: sa.Select[Any], wanted: list[str], use_trigrams: bool
) -> tuple[sa.Select[Any], sa.ColumnElement[int]]:
    """Return the query joined to the runs' words, and the column by which it is quick to sort."""
    source: sa.FromClause = run_words
    order: sa.ColumnElement[int] = run_words.c.seq
    if use_trigrams and (indexed := [word for word in wanted if len(word) >= TRIGRAM_CHARS]):
        source, order = _trigrams.join(run_words, run_words.c.seq == _trigrams.c.rowid), _trigrams.c.rowid
        query = query.where(_trigrams.c.words.match(" ".join('"' + word.replace('"', '""') + '"' for word in indexed)))
    return query.select_from(source.join(runs, runs.c.id == run_words.c.run_id)), order


def _has_all(connection: sa.Connection, wanted: list[str]) -> sa.ColumnElement[bool]:
    if connection.dialect.name == "sqlite":
        # SQLite's LIKE ignores case, and would confuse the markers with ordinary letters.
        return sa.and_(*(sa.func.instr(run_words.c.words, word) > 0 for word in wanted))
    return sa.and_(*(run_words.c.words.contains(word, autoescape=True) for word in wanted))


def _fields(record: RunRecord) -> list[tuple[str, str]]:
    single = {"id": record.id, "name": record.name, "conversation": record.conversation, "user": record.user}
    lists = {"trace": [record.trace_id], "tag": record.tags, "agent": record.agents, "tool": record.tools}
    return [*single.items(), *((label, value) for label, values in lists.items() for value in values)]


def _name_words(name: str) -> list[str]:
    return _NAME_WORD.findall(_fold(name))[:MAX_NAME_WORDS]


def _split(text: str) -> list[str]:
    return _fold(text).split()


def _fold(text: str) -> str:
    # Neither database folds case beyond ASCII in every locale.
    return unicodedata.normalize("NFKC", text).casefold()
