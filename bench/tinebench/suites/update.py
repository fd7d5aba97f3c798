"""A one-row change costs the same on much state as on little. The cases are the operators.

A write in a script runs once for each state folder. So the cost of some writes is the time of a rerun with them
appended, less that of a rerun with nothing new.
"""

import random
from collections.abc import Iterator
from itertools import count, islice

from tinebench import answers, report, sql
from tinebench.bench import Bench
from tinebench.engines.tine import Tine
from tinebench.measurement import Measurement

FEW_ROWS = 100_000
MANY_ROWS = 10_000_000
WRITES_PER_RUN = 400
RATIO_MAX = 2

# Every view is (a, b), so that one summary checks them all. `v` is nearly unique. `k` has few values, so its groups
# grow with the table, and an operator that rescans a group is caught.
VIEWS = {
    "aggregate": "SELECT v AS a, sum(id) AS b FROM t GROUP BY v",
    "minmax": "SELECT min(v) AS a, max(v) AS b FROM t GROUP BY k",
    "distinct": "SELECT DISTINCT k AS a, v AS b FROM t",
    "join": "SELECT l.id AS a, r.v AS b FROM t AS l JOIN t AS r ON l.v = r.id",
    "outer": "SELECT l.id AS a, r.v AS b FROM t AS l LEFT JOIN t AS r ON l.v = r.id",
    "topn": "SELECT id AS a, v AS b "
    "FROM (SELECT id, v, row_number() OVER (PARTITION BY k ORDER BY v, id) AS place FROM t) AS ranked WHERE place <= 3",
    "lag": "SELECT id AS a, lag(v) OVER (PARTITION BY k ORDER BY id) AS b FROM t",
    "asof": "SELECT l.id AS a, r.v AS b FROM t AS l ASOF JOIN t AS r ON l.k = r.k AND l.v >= r.id",
}
SUMMARY = "SELECT count(*), count(b), sum(a), sum(b), sum((a % 1000) * (b % 1000)) FROM answer"
GROUPS = 100


def run(bench: Bench) -> None:
    if not bench.tine:
        return
    sizes = (bench.scaled(FEW_ROWS), bench.scaled(MANY_ROWS))
    rows = []
    for name in bench.cases(VIEWS):
        with bench.attempt(name):
            few, many = (_measure(bench, bench.tine, name, size).seconds for size in sizes)
            # A difference of two times is not positive when the reruns vary by more than the writes cost.
            judged = [report.times(many / few), report.verdict(many <= RATIO_MAX * few)] if min(few, many) > 0 else None
            rows.append([name, *map(report.milliseconds, (few, many)), *(judged or [report.ABSENT, "lost in noise"])])
    if rows:
        header = ["Operator", *(f"ms at {size:,} rows" for size in sizes), "Ratio", f"Within {RATIO_MAX}x"]
        report.table("A one-row change", header, rows)


def _measure(bench: Bench, tine: Tine, name: str, rows: int) -> Measurement:
    case = f"{name}_{rows}"
    table = "CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT, v BIGINT)"
    view = f"CREATE MATERIALIZED VIEW answer AS {VIEWS[name]}"
    # 7919 is prime, so `v` is the ids in another order.
    writes = [f"INSERT INTO t SELECT i, i % {GROUPS}, i * 7919 % {rows} + 1 FROM generate_series(1, {rows}) AS s(i)"]
    script = bench.script(case, sql.script(table, view, *writes))
    tine.run_afresh(script)
    # The first reopening may have the load's recovery or compaction to do.
    tine.resume(script)

    samples, coming = [], _single_row_writes(rows)
    for _ in range(bench.options.runs):
        idle = tine.resume(script).seconds
        writes += islice(coming, WRITES_PER_RUN)
        bench.script(case, sql.script(table, view, *writes))
        samples.append((tine.resume(script).seconds - idle) / WRITES_PER_RUN)

    # DuckDB is spared the key, whose index takes longer to build than everything else here.
    duckdb_view = f"CREATE VIEW answer AS {VIEWS[name]}"
    with answers.oracle(sql.script(table.replace(" PRIMARY KEY", ""), *writes, duckdb_view)) as oracle:
        oracle.check("Tine", SUMMARY, tine.query(SUMMARY))
    return bench.record(case, "tine", Measurement(samples))


def _single_row_writes(rows: int) -> Iterator[str]:
    """Each round gives a group a new least value and takes it away again, with a change to any row in between."""
    rng = random.Random(0)
    for step in count(1):
        new_id = rows + step
        yield f"INSERT INTO t VALUES ({new_id}, {new_id % GROUPS}, {-step})"
        yield f"UPDATE t SET v = {rng.randint(1, rows)} WHERE id = {rng.randint(1, rows)}"
        yield f"DELETE FROM t WHERE id = {new_id}"
        yield f"DELETE FROM t WHERE id = {rng.randint(1, rows)}"
