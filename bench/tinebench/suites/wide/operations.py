"""What is done to state once it is there: deletes, small writes, backfill, reading it out, and backups."""

from dataclasses import replace
from functools import partial

from tinebench import answers, cache, process, sql
from tinebench.growth import Case, Timing, Trial
from tinebench.inputs import events, tpch
from tinebench.process import BenchError
from tinebench.suites.wide.views import SUM, View, digest
from tinebench.tables import declare

LINE_ITEMS_AT_SCALE_FACTOR_1 = 6_000_000
# Each takes about a fiftieth of a table, in a txid of its own.
DELETES = [
    f"DELETE FROM {table} WHERE {key} % 50 = {part}"
    for part in (1, 2)
    for table, key in (
        ("lineitem", "(l_partkey + l_orderkey)"),
        ("orders", "o_orderkey"),
        ("partsupp", "ps_availqty"),
        ("customer", "c_custkey"),
        ("part", "p_partkey"),
        ("supplier", "s_suppkey"),
    )
]
KEPT = View("SELECT id, k, v AS n FROM events")
TOTALS = "SELECT k, sum(v) AS n FROM numbers GROUP BY k"


def _tpch_deletes(trial: Trial) -> Timing:
    """Only the deletes are timed. DuckDB loads the tables, deletes, and answers each query once."""
    tables, queries = tpch.load(trial.size / LINE_ITEMS_AT_SCALE_FACTOR_1)

    def load(dialect: sql.Dialect) -> str:
        files = [replace(table, name=f"{table.name}_file") for table in tables]
        columns = {table.name: ", ".join(map(" ".join, table.columns.items())) for table in tables}
        return sql.script(
            *declare(files, " ".join(file.name for file in files), dialect),
            *(f"CREATE TABLE {name} ({own})" for name, own in columns.items()),
            *(f"INSERT INTO {name} SELECT * FROM {name}_file" for name in columns),
        )

    views = sql.script(*(f"CREATE MATERIALIZED VIEW {name} AS {queries[name]}" for name in queries))
    usage = trial.run(sql.script(*DELETES), before=load("tine") + views)
    batch = load("duckdb") + sql.script(*DELETES, *(f"CREATE TABLE {name} AS {queries[name]}" for name in queries))
    trial.check(batch, *(f"SELECT * FROM {name}" for name in queries))
    return Timing.of(usage, trial.duckdb_seconds(batch))


def _one_row_at_a_time(trial: Trial, *, inserts: bool) -> Timing:
    rows, columns = [(f"key-{v % 100}", v) for v in range(trial.size)], "numbers (k TEXT, v BIGINT)"
    view, table = f"CREATE MATERIALIZED VIEW answer AS {TOTALS}", f"CREATE TABLE {columns}"
    if inserts:
        script = sql.script(table, view, *(f"INSERT INTO numbers VALUES {row}" for row in rows))
    else:
        lines = "\n".join(f"{k},{v}" for k, v in rows)
        options = f"connector = 'fixed', format = 'csv', header = false, batch_size = 1, rows = '{lines}'"
        script = sql.script(f"CREATE SOURCE {columns} WITH ({options})", view)
    usage = trial.run(script)
    fill = f"INSERT INTO numbers VALUES {', '.join(map(str, rows))}"
    trial.check(sql.script(table, fill, f"CREATE TABLE answer AS {TOTALS}"), "SELECT k, n FROM answer")
    return Timing.of(usage)


def _backfill(trial: Trial) -> Timing:
    added = "later AS SELECT k, sum(n) AS n FROM answer GROUP BY k"
    usage = trial.run(sql.script(f"CREATE MATERIALIZED VIEW {added}"), before=KEPT.tine_script(trial.size))
    batch = KEPT.duckdb_script(trial.size) + sql.script(f"CREATE TABLE {added}")
    trial.check(batch, digest("later"))
    return Timing.of(usage, trial.duckdb_seconds(batch))


def check_files(trial: Trial, files: str) -> None:
    """`files` is DuckDB's way to read what should be the rows of `KEPT`."""
    rows = trial.bench.folder / "digest.csv"
    written = sql.script(f"COPY ({digest(files)}) TO {sql.literal(rows)} (HEADER)")
    with answers.oracle(KEPT.duckdb_script(trial.size) + written) as oracle:
        oracle.check("Tine", digest(), rows)


def _duckdb_writing(trial: Trial, query: str, format_: str) -> float | None:
    sources, file = declare(events.tables(trial.size), SUM, "duckdb"), trial.bench.folder / "duckdb.out"
    return trial.duckdb_seconds(sql.script(*sources, f"COPY ({query}) TO {sql.literal(file)} (FORMAT {format_})"))


def _ordered_select(trial: Trial) -> Timing:
    usage = trial.run(sql.script("SELECT id, k, n FROM answer ORDER BY n, id"), before=KEPT.tine_script(trial.size))
    numbers = [int(line.rpartition(",")[2]) for line in usage.stdout.splitlines()[1:]]
    if numbers != sorted(numbers):
        raise BenchError("the rows are out of order")
    check_files(trial, f"read_csv({sql.literal(trial.file(usage.stdout))})")
    return Timing.of(usage, _duckdb_writing(trial, f"{KEPT.query} ORDER BY n, id", "csv"))


def _subscribe(trial: Trial) -> Timing:
    usage = trial.run(KEPT.tine_script(trial.size) + sql.script("SUBSCRIBE TO answer"))
    check_files(trial, f"read_csv({sql.literal(trial.file(usage.stdout))})")
    return Timing.of(usage, _duckdb_writing(trial, KEPT.query, "csv"))


def sink_script(size: int, options: str) -> str:
    sources = declare(events.tables(size), KEPT.query, "tine")
    return sql.script(*sources, f"CREATE SINK out AS {KEPT.query} WITH ({options})")


def _file_sink(trial: Trial, format_: str) -> Timing:
    folder = trial.bench.folder / "sink"
    cache.remove(folder)
    usage = trial.run(
        sink_script(trial.size, f"connector = 'file', path = {sql.literal(folder)}, format = '{format_}'")
    )
    check_files(trial, f"read_{format_}({sql.literal(folder / '*.*')})")
    return Timing.of(usage, _duckdb_writing(trial, KEPT.query, format_))


def _backup(trial: Trial, timed: str) -> Timing:
    file = trial.bench.folder / "backup"
    file.unlink(missing_ok=True)
    trial.run(KEPT.tine_script(trial.size))
    usages = {"backup": process.run(trial.tine.command("state", "backup", file))}
    cache.remove(trial.tine.state)
    usages["restore"] = process.run(trial.tine.command("state", "restore", file))
    trial.check(KEPT.duckdb_script(trial.size), digest())
    return Timing.of(usages[timed])


CASES = {
    "tpch-deletes": Case(60_000, "line items", _tpch_deletes),
    "one-row-batches": Case(200, "txids", partial(_one_row_at_a_time, inserts=False)),
    "one-row-inserts": Case(200, "txids", partial(_one_row_at_a_time, inserts=True)),
    "backfill": Case(500_000, "rows", _backfill),
    "ordered-select": Case(200_000, "rows", _ordered_select),
    "subscribe": Case(200_000, "rows", _subscribe),
    **{f"{it}-sink": Case(200_000, "rows", partial(_file_sink, format_=it)) for it in ("csv", "json", "parquet")},
    **{step: Case(500_000, "rows", partial(_backup, timed=step)) for step in ("backup", "restore")},
}
