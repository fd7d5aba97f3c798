"""Events, as CSV, whose keys have a chosen shape."""

from collections.abc import Mapping
from pathlib import Path

import duckdb

from tinebench import cache, sql
from tinebench.tables import Table

# Each is an expression of the row's number, `i`, and of `n`, which takes a tenth as many values as there are rows.
KEYS = {
    "plain": "'key-' || n",
    "long": "repeat('/a/common/prefix', 30) || n",
    "non-ascii": "'ключ-鍵-' || translate(n::TEXT, '0123456789', 'éßñжλ日本語한🙂')",
    "distinct": "md5(i::TEXT)[:20]",
    "hot": "'key-' || if(hash(i, 3) % 2 = 0, 0, n)",
}
ROWS_PER_KEY = 10
Columns = Mapping[str, tuple[str, str]]


def _write(select: str, target: Path) -> None:
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(f"COPY ({select}) TO {sql.literal(target)} (FORMAT csv, HEADER false)")


def table(name: str, rows: int, columns: Columns, event_time: str | None = None) -> Table:
    """`columns` gives each one's type and expression."""
    values = ", ".join(f"({value})::{kind}" for kind, value in columns.values())
    select = f"SELECT {values} FROM (SELECT i, hash(i) % {_keys(rows)} AS n FROM range({rows}) AS t(i))"
    folder = cache.made_once(f"inputs/{name}-{rows}-{cache.digest(select)}", lambda to: _write(select, to / "0.csv"))
    return Table(name, {column: kind for column, (kind, _) in columns.items()}, folder, "csv", event_time)


def _keys(rows: int) -> int:
    return max(1, rows // ROWS_PER_KEY)


def tables(rows: int, keys: str = "plain") -> list[Table]:
    """`events`, a millisecond apart, and `labels`, with one row for each plain key that is even."""
    time = "make_timestamp(1700000000000000 + i * {})"
    events = {
        "id": ("BIGINT", "i"),
        "k": ("TEXT", KEYS[keys]),
        "v": ("BIGINT", "hash(i, 2) % 1000000"),
        "ts": ("TIMESTAMP", time.format(1000)),
    }
    labels = {"k": ("TEXT", "'key-' || i * 2"), "label": ("BIGINT", "i"), "since": ("TIMESTAMP", time.format(10_000))}
    return [table("events", rows, events, "ts"), table("labels", _keys(rows), labels)]


def small_files(count: int, lines: int = 10) -> Table:
    def fill(folder: Path) -> None:
        for file in range(count):
            numbers = range(file * lines, (file + 1) * lines)
            (folder / f"{file:06}.csv").write_text("".join(f"key-{v % 1000},{v}\n" for v in numbers))

    return Table("events", {"k": "TEXT", "v": "BIGINT"}, cache.made_once(f"inputs/files-{count}x{lines}", fill), "csv")
