"""Nexmark's events, from the program in `bench/generator`, and its queries."""

from pathlib import Path

from tinebench import cache, process, sql
from tinebench.tables import Table, declare

QUERY_NAMES = [f"q{number}" for number in range(23)]
SIDE_INPUT_ROWS = 10_000

_STREAMS = {
    "person": "id BIGINT, name TEXT, email_address TEXT, credit_card TEXT, city TEXT, state TEXT, "
    "date_time TIMESTAMP, extra TEXT",
    "auction": "id BIGINT, item_name TEXT, description TEXT, initial_bid BIGINT, reserve BIGINT, "
    "date_time TIMESTAMP, expires TIMESTAMP, seller BIGINT, category BIGINT, extra TEXT",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel TEXT, url TEXT, date_time TIMESTAMP, extra TEXT",
}


def _generate(events: int, folder: Path) -> None:
    manifest, target = cache.BENCH / "generator" / "Cargo.toml", cache.CACHE / "generator"
    cargo: process.Command = ["cargo", "run", "--release", "--locked", "--manifest-path", manifest]
    process.run([*cargo, "--target-dir", target, "--", str(events), folder])
    (folder / "side_input.csv").write_text("".join(f"{key},label-{key}\n" for key in range(SIDE_INPUT_ROWS)))


def made(events: int) -> Path:
    return cache.made_once(f"inputs/nexmark-{events}", lambda folder: _generate(events, folder))


def _tables(events: int) -> list[Table]:
    folder = made(events)
    streams = [
        Table(name, dict(map(str.split, columns.split(","))), folder / name, "json", event_time="date_time")
        for name, columns in _STREAMS.items()
    ]
    side_input = Table(
        "side_input", {"id": "BIGINT", "label": "TEXT"}, folder / "side_input.csv", "csv", is_lookup=True
    )
    return [*streams, side_input]


def _script(name: str, events: int, dialect: sql.Dialect, ending: str) -> str:
    query = (sql.QUERIES / "nexmark" / f"{name}.sql").read_text()
    return sql.script(*declare(_tables(events), query, dialect), ending.format(sql.expand(query, dialect)))


def tine_blackhole(name: str, events: int) -> str:
    return _script(name, events, "tine", "CREATE SINK out AS\n{}\nWITH (connector = 'blackhole')")


def tine_view(name: str, events: int) -> str:
    return _script(name, events, "tine", "CREATE MATERIALIZED VIEW answer AS\n{}")


def duckdb_table(name: str, events: int) -> str:
    return _script(name, events, "duckdb", "CREATE TABLE answer AS\n{}")


def flink_query(name: str, events: int) -> str:
    return _script(name, events, "flink", "{}")
