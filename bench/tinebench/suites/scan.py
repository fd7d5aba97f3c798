"""Scan one file of orders into a small aggregate. The cases are the formats."""

from pathlib import Path

import duckdb

from tinebench import answers, cache, comparison, sql
from tinebench.bench import Bench
from tinebench.comparison import TIME_OF_DUCKDB, Case, Target

# Parquet is read so much faster that with fewer rows it would time only the start-up.
ROWS = {"csv": 10_000_000, "json": 5_000_000, "parquet": 40_000_000}
COLUMNS = {
    "id": ("BIGINT", "i"),
    "placed": ("TIMESTAMP", "make_timestamp(1700000000000000 + i * 1000)"),
    "shop": ("TEXT", "'shop-' || hash(i, 1) % 1000"),
    "customer": ("BIGINT", "hash(i, 2) % 1000000"),
    "quantity": ("INT", "1 + hash(i, 3) % 20"),
    "price": ("DOUBLE", "hash(i, 4) % 100000 / 100"),
    "note": ("TEXT", "['', 'leave at the door', 'gift, wrapped', 'call first'][(1 + hash(i, 5) % 4)::INT]"),
}
QUERY = "SELECT shop, count(*) AS n, sum(quantity * price) AS revenue, max(placed) AS latest FROM orders GROUP BY shop"
ANSWER = "SELECT * FROM answer"
TARGETS = (Target(TIME_OF_DUCKDB, 1.25),)


def run(bench: Bench) -> None:
    cases: list[Case] = []
    for format_ in bench.cases(ROWS):
        with bench.attempt(format_):
            cases.append(_case(bench, format_, bench.scaled(ROWS[format_])))
    comparison.show("Scans into an aggregate", cases, TARGETS)


def _case(bench: Bench, format_: str, rows: int) -> Case:
    file, tine = _orders(format_, rows), None
    if bench.tine:
        tine = bench.record(format_, "tine", bench.tine.measure(bench.script(format_, _tine_script(file))))
        with answers.oracle(_duckdb_script(file, format_)) as oracle:
            oracle.check("Tine", ANSWER, bench.tine.query(ANSWER))
    return Case(f"{format_}, {rows:,} rows", tine, bench.duckdb(format_, _duckdb_script(file, format_)))


def _orders(format_: str, rows: int) -> Path:
    values = ", ".join(f"({value})::{kind} AS {name}" for name, (kind, value) in COLUMNS.items())
    name = f"orders.{format_}"

    def write(folder: Path) -> None:
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            database.execute(f"COPY (SELECT {values} FROM range({rows}) AS t(i)) TO {sql.literal(folder / name)}")

    return cache.made_once(f"inputs/orders-{format_}-{rows}-{cache.digest(values)}", write) / name


def _tine_script(file: Path) -> str:
    columns = ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
    return sql.script(
        f"CREATE SOURCE orders ({columns}) WITH (connector = 'file', path = {sql.literal(file)})",
        f"CREATE MATERIALIZED VIEW answer AS {QUERY}",
    )


def _duckdb_script(file: Path, format_: str) -> str:
    columns = {name: kind for name, (kind, _) in COLUMNS.items()}
    options = {
        "csv": f", header = true, auto_detect = false, columns = {columns}",
        "json": f", format = 'newline_delimited', columns = {columns}",
        "parquet": "",
    }
    return sql.script(
        f"CREATE VIEW orders AS FROM read_{format_}({sql.literal(file)}{options[format_]})",
        f"CREATE TABLE answer AS {QUERY}",
    )
