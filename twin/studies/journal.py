"""The rows of a sweep, each on the disk from the moment that it counts as finished."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from twin.models.errors import InputError
from twin.output import claim_folder

FILE = "sweep.sqlite"
FORMAT_VERSION = 1
_ROWS_AT_ONCE = 1000
_PAGE_BYTES = 4096


class Row(NamedTuple):
    point: int
    keys: tuple[str, ...]
    """Most rows have the same, which are stored once."""
    values: bytes
    """A JSON list."""


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        listed = database.execute("SELECT keys FROM layouts ORDER BY layout")
        self._layouts = {tuple(from_json(keys)): layout for layout, (keys,) in enumerate(listed)}

    def finished(self) -> set[int]:
        return {point for (point,) in self._database.execute("SELECT point FROM rows")}

    def add(self, rows: Iterable[Row]) -> None:
        with self._database:
            for point, keys, values in rows:
                if keys not in self._layouts:
                    self._database.execute(
                        "INSERT INTO layouts VALUES (?, ?)", (len(self._layouts), to_json(keys))
                    )
                    self._layouts[keys] = len(self._layouts)
                self._database.execute(
                    "INSERT INTO rows VALUES (?, ?, ?)", (point, self._layouts[keys], values)
                )

    def parts(self) -> Iterator[tuple[tuple[str, ...], list[list[Any]]]]:
        """Keys, with the values of some rows that have them. The order does not depend on that of finishing."""
        layouts = list(self._layouts)
        rows = self._database.execute(
            "SELECT layout, data FROM rows JOIN (SELECT layout, min(point) AS first FROM rows GROUP BY layout) "
            "USING (layout) ORDER BY first, point"
        )
        for layout, group in groupby(rows, itemgetter(0)):
            while part := [from_json(values) for _, values in islice(group, _ROWS_AT_ONCE)]:
                yield layouts[layout], part


@contextmanager
def open_journal(folder: Path | None, fingerprint: str) -> Iterator[Journal]:
    """The folder's journal if it is that of the same sweep, or a new one. Without a folder, a temporary one."""
    if folder and not (folder / FILE).is_file():
        claim_folder(folder)
    elif folder and _is_cut_short(folder / FILE):
        raise InputError(f"{folder / FILE} is damaged or cut short. Name a new folder.")
    try:
        with closing(sqlite3.connect(folder / FILE if folder else "", timeout=0)) as database:
            # Held until the end, the lock keeps a second sweep out. With it, WAL needs no shared memory.
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            if not database.execute("SELECT name FROM sqlite_master").fetchall():
                database.executescript(
                    f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = WAL;"
                    f"BEGIN; PRAGMA user_version = {FORMAT_VERSION};"
                    "CREATE TABLE rows (point INTEGER PRIMARY KEY, layout INTEGER, data BLOB);"
                    "CREATE TABLE layouts (layout INTEGER PRIMARY KEY, keys BLOB);"
                    "CREATE TABLE sweep AS SELECT '' AS fingerprint; COMMIT"
                )
            _check_identity(database, folder, fingerprint)
            database.execute("PRAGMA synchronous = NORMAL")
            yield Journal(database)
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InputError(
                f"--out {folder}: another sweep is writing here. Wait for it, or name another."
            ) from None
        raise InputError(
            f"Cannot use {folder / FILE if folder else 'the temporary journal'}: {error}. If the disk is full, free "
            "space and repeat the command. If the file is damaged or not a sweep's, name a new folder."
        ) from None


def _is_cut_short(path: Path) -> bool:
    """SQLite would take missing bytes for zeros, and an empty file for a new journal of any sweep."""
    size = path.stat().st_size
    return bool(size % _PAGE_BYTES) or (not size and (path.parent / "table.csv").exists())


def _check_identity(database: sqlite3.Connection, folder: Path | None, fingerprint: str) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise InputError(f"--out {folder}: its {FILE} has format version {version}. Upgrade kingfisher-twin.")
    if not database.execute("SELECT 1 FROM rows LIMIT 1").fetchall():
        with database:
            database.execute("UPDATE sweep SET fingerprint = ?", (fingerprint,))
    if database.execute("SELECT fingerprint FROM sweep").fetchone() != (fingerprint,):
        raise InputError(
            f"--out {folder}: this holds another sweep. The scenario, a file that it names, the points or the job "
            "differ. Repeat that sweep's command to resume it, or name a new folder."
        )
