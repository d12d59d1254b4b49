"""Connections, transactions and migrations, for SQLite and PostgreSQL alike."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.dialects import postgresql, sqlite

from mastwatch.config import Settings
from mastwatch.config.scope import EVERYTHING, ServiceScope
from mastwatch.store import scoping

T = TypeVar("T")

STORE_FILE = "mastwatch.db"
# A sender times out after about 10 s, and should receive a 503 before then.
LOCK_WAIT_SECONDS = 3
# PostgreSQL ends a transaction that is idle for this long, so that a frozen node's row locks cannot block the node that
# takes over.
IDLE_TRANSACTION_SECONDS = 10
MIGRATION_LOCK = 0x6D617374
# This many values in an IN list is well under both databases' limits on bound parameters.
IN_CHUNK = 2_000
ROWS_PER_INSERT = 250
# Each cached scope keeps its own cache of compiled statements.
SCOPES_CACHED = 64
# This is the first version that supports RETURNING.
OLDEST_SQLITE = (3, 35)
UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, TypeError)
"""The errors that decoding a damaged row raises. `TypeError` arises because a SQLite BLOB column can hold any type."""

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_REMEDIES = {
    **dict.fromkeys(_DAMAGED, "Put a backup in its place, or move it away to start with an empty store"),
    **dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR), "Check the disk and its free space"),
    sqlite3.SQLITE_BUSY: "Stop the other program that has it locked",
}
_SQLITE_REMEDY = "Let this user write to the file and its folder, or set data_dir to another folder"
_POSTGRES_REMEDY = "Check database_url, that the server is up, and that the role may create tables"

_POSTGRES_TIMEOUTS = {
    "idle_in_transaction_session_timeout": IDLE_TRANSACTION_SECONDS,
    "lock_timeout": LOCK_WAIT_SECONDS,
}
_SQLITE_PRAGMAS = (
    # This affects only new files. At this size, several typical events fit in one database page.
    "page_size=8192",
    "journal_mode=WAL",
    # With this, an acknowledged span survives a power cut as well as a crash.
    "synchronous=FULL",
    "wal_autocheckpoint=4000",
    "journal_size_limit=67108864",
    # The cache holds a large pipeline step's changes, which would otherwise be written both before the commit and at
    # it.
    "cache_size=-24576",
    "temp_store=MEMORY",
    # Overwrite freed pages, or every span's text would stay readable in the space that it used in the inbox.
    "secure_delete=ON",
)


class StoreError(Exception):
    """The database cannot be used now. The message holds no credential and no agent's text."""

    def __init__(self, message: str, sqlite_code: int = 0) -> None:
        super().__init__(message)
        self.sqlite_code = sqlite_code


class UnreadableEventError(Exception):
    """Raised with the run's id, so that a repair need not look through every run's events."""


class Store:
    scope = EVERYTHING
    """The services whose rows this store reads and writes. `within` gives a store with a narrower one."""

    def __init__(self, url: str | sa.URL) -> None:
        try:
            self._url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise StoreError("database_url is not a URL such as postgresql://user@host/name") from None
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self._url) if self.is_sqlite else _postgres_engine(self._url)
        scoping.enable(self._engine)
        self._scoped = lru_cache(SCOPES_CACHED)(partial(_ScopedStore, self))
        # SQLite makes a second writer sleep and poll. With this lock, the next writer starts as soon as one finishes.
        self._one_writer = threading.Lock()
        self._users = 0
        self._users_changed = threading.Condition()
        self._withdrawn = False
        self.file_damaged = False
        self.suspects: set[str | None] = set()
        """The ids of runs with an event that could not be decoded, and `None` for any other row. A repair clears it."""

    @classmethod
    def open(cls, settings: Settings, *, create: bool = True, migrate: bool = True) -> Store:
        """Open the configured store and bring its schema up to date."""
        if settings.database_url:
            store = cls(settings.database_url.get_secret_value())
        else:
            store = cls.at(settings.data_dir / STORE_FILE, create=create)
        if migrate:
            store.migrate()
        return store

    @classmethod
    def at(cls, path: Path, *, create: bool = True) -> Store:
        if not os.path.exists(path):
            if not create:
                raise StoreError(f"no store at {path}; pass --data-dir or --config as given to `serve`")
            try:
                # Transcripts are private, whatever the umask.
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            except OSError as error:
                raise StoreError(f"cannot create {path}: {error.strerror}. {_SQLITE_REMEDY}.") from None
        return cls(sa.URL.create("sqlite", database=str(path)))

    @property
    def location(self) -> str:
        """The file's path, or the database's address without credentials."""
        url = self._url
        return str(url.database) if self.is_sqlite else f"{url.host or 'localhost'}:{url.port or 5432}/{url.database}"

    def within(self, scope: ServiceScope) -> Store:
        """Return this store as a team sees it: every query on its connections is limited to the scope."""
        return self if scope.is_everything else self._scoped(scope)

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._connect(self._engine)

    @contextmanager
    def _connect(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        with self._users_changed:
            if self._withdrawn:
                raise StoreError("the store is unavailable: it was damaged, and is being rebuilt")
            self._users += 1
        try:
            with engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = getattr(error, "orig", None) or error
            # The low byte of an extended result code is the primary code.
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            self.file_damaged |= code in _DAMAGED
            raise StoreError(f"the store is unavailable: {str(cause).partition(chr(10))[0]}", code) from None
        except (msgspec.DecodeError, UnicodeDecodeError, UnreadableEventError) as error:
            self.suspect_rows(str(error) if isinstance(error, UnreadableEventError) else None)
            raise StoreError(
                "the store has a row that cannot be read; `mastwatch serve` sets such rows aside"
            ) from None
        finally:
            with self._users_changed:
                self._users -= 1
                self._users_changed.notify()

    def suspect_rows(self, run_id: str | None = None) -> None:
        self.suspects.add(run_id)

    @contextmanager
    def withdrawn(self) -> Iterator[Path]:
        """Close the SQLite file and keep this process's threads out of it, so that it can be replaced."""
        try:
            with self._users_changed:
                self._withdrawn = True
                if not self._users_changed.wait_for(lambda: not self._users, IDLE_TRANSACTION_SECONDS):
                    raise StoreError("the damaged store is still in use")
            self._engine.dispose()
            yield Path(self.location)
        finally:
            self._withdrawn = False

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that commits when the block ends without an error."""
        with self.sole_writer() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def sole_writer(self) -> Iterator[sa.Connection]:
        """A connection with no transaction begun. On SQLite, this process's other writers wait until the block ends."""
        if self.is_sqlite and not self._one_writer.acquire(timeout=LOCK_WAIT_SECONDS):
            raise StoreError("the store is unavailable: database is busy")
        try:
            with self.read() as connection:
                yield connection
        finally:
            if self.is_sqlite:
                self._one_writer.release()

    def migrate(self, revision: str = "head") -> None:
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        try:
            with self.write() as connection:
                if not self.is_sqlite:
                    # A cluster's nodes may start together, so one migrates while the others wait.
                    connection.execute(sa.text("SET LOCAL lock_timeout = 0"))
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
                config.attributes["connection"] = connection
                command.upgrade(config, revision)
        except CommandError as error:
            raise StoreError(
                f"{self.location} was written by a newer mastwatch; upgrade to open it ({error})"
            ) from None
        except StoreError as error:
            remedy = _REMEDIES.get(error.sqlite_code, _SQLITE_REMEDY) if self.is_sqlite else _POSTGRES_REMEDY
            raise StoreError(f"cannot open {self.location}: {error}. {remedy}.") from None

    def close(self) -> None:
        self._engine.dispose()


class _ScopedStore(Store):
    """A store limited to one scope. It shares the pool, the locks and all other state with the whole store."""

    def __init__(self, whole: Store, scope: ServiceScope) -> None:
        self._whole = whole
        self._engine = scoping.limited_engine(whole._engine, scope)
        self.scope = scope

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def within(self, scope: ServiceScope) -> Store:
        if not all(map(self.scope.covers, scope.patterns)):
            raise scoping.OutOfScopeError(self.scope)
        return self._whole.within(scope)

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._whole._connect(self._engine)


def upsert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT that has `on_conflict_*`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_rows(
    connection: sa.Connection,
    table: sa.Table,
    columns: Sequence[str],
    rows: list[tuple[Any, ...]],
    update: Sequence[str] = (),
) -> None:
    """Insert many rows. If a row's first column already exists, set its `update` columns, or skip it if none is given.

    This builds the SQL itself because every span passes through here, and binding the values through SQLAlchemy would
    cost more than the insert.
    """
    names = ", ".join(f'"{column}"' for column in columns)
    changes = ", ".join(f"{column} = excluded.{column}" for column in update)
    start, one_row = f"INTO {table.name} ({names}) VALUES", f"({placeholders(connection, len(columns))})"
    conflict = f"ON CONFLICT ({columns[0]}) DO UPDATE SET {changes}" if update else "ON CONFLICT DO NOTHING"
    if connection.dialect.name != "sqlite":
        if rows:
            connection.exec_driver_sql(f"INSERT {start} {one_row} {conflict}", rows)
        return
    # Many rows go in one statement, because sqlite3 releases the GIL for each statement, and a busy thread may then
    # keep it for milliseconds.
    for at in range(0, len(rows), ROWS_PER_INSERT):
        some = rows[at : at + ROWS_PER_INSERT]
        # OR FAIL saves SQLite from keeping a copy of the changed pages in order to undo the statement. An error rolls
        # back the whole transaction anyway.
        statement = f"INSERT OR FAIL {start} {', '.join([one_row] * len(some))} {conflict}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))


def placeholders(connection: sa.Connection, count: int) -> str:
    return ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * count)


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(values), IN_CHUNK):
        yield values[start : start + IN_CHUNK]


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and mastwatch needs {'.'.join(map(str, OLDEST_SQLITE))} "
            "or later. Use a Python with a newer one, or set database_url to a PostgreSQL database."
        )
    engine = sa.create_engine(
        url,
        hide_parameters=True,
        # Reusing the latest connection keeps one page cache warm.
        pool_use_lifo=True,
        max_overflow=-1,
        connect_args={"timeout": LOCK_WAIT_SECONDS, "check_same_thread": False},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        connection.isolation_level = None
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise StoreError("database_url must start with postgresql://")
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            pool_pre_ping=True,
            pool_timeout=LOCK_WAIT_SECONDS,
            connect_args={"connect_timeout": LOCK_WAIT_SECONDS},
        )
    except ImportError:
        raise StoreError("database_url needs the `postgres` extra: pip install '.[postgres]'") from None

    # The timeouts are set after connecting, because PgBouncer refuses them as start-up options. A timeout that the URL
    # sets is left alone.
    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        for setting, seconds in _POSTGRES_TIMEOUTS.items():
            connection.execute(
                "SELECT set_config(name, %s, false) FROM pg_settings WHERE name = %s AND source <> 'client'",
                (f"{seconds}s", setting),
            )
        connection.commit()

    return engine
