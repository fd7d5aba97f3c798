"""Views that are filled from files. Each has the columns `k` and `n`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tinebench import sql
from tinebench.growth import Case, Timing, Trial
from tinebench.inputs import events
from tinebench.tables import Table, declare

COLUMNS = 200
VIEWS = 200

SUM = "SELECT k, sum(v) AS n FROM events GROUP BY k"
JOIN = "SELECT k, v + label AS n FROM events JOIN labels USING (k)"
TOP = "SELECT k, v AS n FROM events QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC, id) <= 3"
SKEWED = {"hot-aggregate": SUM, "hot-join": JOIN, "hot-top": TOP}
RUNNING = "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY id) AS n FROM events"
MOVING = "SELECT k, max(v) OVER (PARTITION BY k ORDER BY id ROWS 100 PRECEDING) AS n FROM events"
LAG = "SELECT k, lag(v) OVER (PARTITION BY k ORDER BY id) AS n FROM events"
DISTINCT_COUNT = "SELECT k, count(DISTINCT v) AS n FROM events GROUP BY k"
MEDIAN = "SELECT k, percentile_disc(0.5) WITHIN GROUP (ORDER BY v) AS n FROM events GROUP BY k"
LEFT_JOIN = "SELECT k, v + label AS n FROM events LEFT JOIN labels USING (k)"
FULL_JOIN = "SELECT coalesce(e.k, l.k) AS k, v + label AS n FROM events AS e FULL JOIN labels AS l ON e.k = l.k"
ANTI_JOIN = "SELECT k, v AS n FROM events AS e WHERE NOT EXISTS (SELECT 1 FROM labels AS l WHERE l.k = e.k)"
ASOF_JOIN = "SELECT e.k, v + label AS n FROM events AS e ASOF LEFT JOIN labels AS l ON e.k = l.k AND ts >= since"
SESSIONS = (
    "SELECT k, sum(v) AS n FROM SESSION(events, ts, INTERVAL '10' SECOND, k) GROUP BY k, window_start, window_end"
)
SESSIONS_IN_DUCKDB = """SELECT k, sum(v) AS n FROM (
  SELECT *, count_if(gap > INTERVAL 10 SECOND) OVER (PARTITION BY k ORDER BY ts) AS visit
  FROM (SELECT *, coalesce(ts - lag(ts) OVER (PARTITION BY k ORDER BY ts), INTERVAL 1 DAY) AS gap FROM events)
) GROUP BY k, visit"""


def digest(relation: str = "answer") -> str:
    """A few rows that stand for many."""
    return f"SELECT n % 97 AS part, count(*), sum(n), min(k), max(k) FROM {relation} GROUP BY n % 97"


@dataclass(frozen=True)
class View:
    query: str
    tables: Callable[[int], Sequence[Table]] = events.tables
    duckdb_query: str | None = None

    def tine_script(self, size: int) -> str:
        sources = declare(self.tables(size), self.query, "tine")
        return sql.script(*sources, f"CREATE MATERIALIZED VIEW answer AS {self.query}")

    def duckdb_script(self, size: int) -> str:
        query = self.duckdb_query or self.query
        # DuckDB takes a CSV file of unknown size for a tiny one, and would then run an ASOF join as a nested loop.
        setting = "SET asof_loop_join_threshold = 0"
        return sql.script(setting, *declare(self.tables(size), query, "duckdb"), f"CREATE TABLE answer AS {query}")

    def __call__(self, trial: Trial) -> Timing:
        usage, batch = trial.run(self.tine_script(trial.size)), self.duckdb_script(trial.size)
        trial.check(batch, "SELECT k, n FROM answer" if trial.label == "tiny" else digest())
        return Timing.of(usage, trial.duckdb_seconds(batch))


def keyed(keys: str, query: str, duckdb_query: str | None = None) -> View:
    return View(query, partial(events.tables, keys=keys), duckdb_query)


def _many_columns(rows: int) -> list[Table]:
    numbers = {f"c{number}": ("BIGINT", f"hash(i, {number}) % 1000") for number in range(COLUMNS - 1)}
    return [events.table("events", rows, {"k": ("TEXT", "'key-' || n"), **numbers})]


def _many_views(trial: Trial, rows: int, count: int) -> Timing:
    tables = events.tables(rows)
    queries = [f"SELECT k, sum(v + {at}) AS n FROM events WHERE v % 10 = {at % 10} GROUP BY k" for at in range(count)]
    views = (f"CREATE MATERIALIZED VIEW v{at} AS {query}" for at, query in enumerate(queries))
    usage = trial.run(sql.script(*declare(tables, SUM, "tine"), *views))
    loaded = [*declare(tables, SUM, "duckdb"), "ALTER VIEW events RENAME TO file", "CREATE TABLE events AS FROM file"]
    batch = sql.script(*loaded, *(f"CREATE TABLE v{at} AS {query}" for at, query in enumerate(queries)))
    trial.check(batch, digest("v0"), digest(f"v{count - 1}"))
    return Timing.of(usage, trial.duckdb_seconds(batch))


_SUMS = ", ".join(f"sum(c{number}) AS s{number}" for number in range(1, COLUMNS - 1))

CASES = {
    "plain-keys": Case(500_000, "rows", View(SUM)),
    "long-keys": Case(50_000, "rows", keyed("long", SUM)),
    "non-ascii-keys": Case(500_000, "rows", keyed("non-ascii", SUM)),
    "distinct-keys": Case(500_000, "rows", keyed("distinct", SUM)),
    **{name: Case(500_000, "rows", keyed("hot", query)) for name, query in SKEWED.items()},
    "hot-over": Case(200_000, "rows", keyed("hot", RUNNING)),
    "hot-sessions": Case(200_000, "rows", keyed("hot", SESSIONS, SESSIONS_IN_DUCKDB)),
    "hot-distinct": Case(200_000, "rows", keyed("hot", DISTINCT_COUNT)),
    "hot-median": Case(200_000, "rows", keyed("hot", MEDIAN)),
    "hot-asof-join": Case(200_000, "rows", keyed("hot", ASOF_JOIN)),
    "columns-kept": Case(20_000, "rows", View("SELECT *, c0 AS n FROM events", _many_columns)),
    "columns-summed": Case(
        20_000, "rows", View(f"SELECT k, sum(c0) AS n, {_SUMS} FROM events GROUP BY k", _many_columns)
    ),
    "small-files": Case(1_000, "files", View(SUM, lambda count: [events.small_files(count)])),
    "more-views": Case(VIEWS // 10, "views", lambda trial: _many_views(trial, 200_000, trial.size)),
    "200-views": Case(20_000, "rows", lambda trial: _many_views(trial, trial.size, VIEWS)),
    "over-running": Case(200_000, "rows", View(RUNNING)),
    "over-moving": Case(200_000, "rows", keyed("hot", MOVING)),
    "over-lag": Case(200_000, "rows", View(LAG)),
    "sessions": Case(200_000, "rows", View(SESSIONS, duckdb_query=SESSIONS_IN_DUCKDB)),
    "distinct": Case(200_000, "rows", View("SELECT DISTINCT k, v % 8 AS n FROM events")),
    "left-join": Case(200_000, "rows", View(LEFT_JOIN)),
    "full-join": Case(200_000, "rows", View(FULL_JOIN)),
    "anti-join": Case(200_000, "rows", View(ANTI_JOIN)),
    "asof-join": Case(200_000, "rows", View(ASOF_JOIN)),
}
