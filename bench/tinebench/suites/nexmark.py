"""Nexmark q0 to q22: into a blackhole against Flink, and as a view against DuckDB."""

from functools import partial
from pathlib import Path

from tinebench import answers, comparison
from tinebench.bench import Bench
from tinebench.comparison import MEMORY_OF_FLINK, SPEED_OF_FLINK, TIME_OF_DUCKDB, Case, Target
from tinebench.engines import flink
from tinebench.engines.tine import Tine
from tinebench.inputs import nexmark
from tinebench.measurement import Measurement

EVENTS = 10_000_000
SAMPLE_EVENTS = 200_000

ALL_ROWS = "SELECT * FROM answer"
# Windows of processing time differ on every run, but their totals do not.
ANSWERS = {"q12": "SELECT bidder, sum(bids) FROM answer GROUP BY bidder"}

VIEWS = ("q1", "q4", "q5", "q17")
# These answers are small enough to compare on the timed input too.
CHECKED_IN_FULL = ("q4", "q5", "q17")

# Flink's OVER cannot take retractions.
NOT_IN_FLINK = ("q6",)
# Flink drops the windows of processing time that are open when the input ends.
UNCHECKED_IN_FLINK = ("q12",)

FLINK_TARGETS = (
    Target(SPEED_OF_FLINK, 5, at_least=True, mean=True),
    Target(SPEED_OF_FLINK, 1, at_least=True),
    Target(SPEED_OF_FLINK, 10, at_least=True, mean=True),
    Target(SPEED_OF_FLINK, 3, at_least=True),
    Target(MEMORY_OF_FLINK, 0.5),
)
DUCKDB_TARGETS = (Target(TIME_OF_DUCKDB, 1.25, mean=True),)


def run(bench: Bench) -> None:
    events = bench.scaled(EVENTS)
    blackholes: list[Case] = []
    views: list[Case] = []
    for name in bench.cases(nexmark.QUERY_NAMES):
        with bench.attempt(name):
            if bench.tine:
                bench.tine.run_afresh(bench.script(f"{name}_sample", nexmark.tine_view(name, SAMPLE_EVENTS)), "--drain")
                _check_tine(bench.tine, name, SAMPLE_EVENTS)
            blackholes.append(_blackhole_case(bench, name, events))
            if name in VIEWS or bench.options.all_views:
                views.append(_view_case(bench, name, events))
    title = f"Nexmark, {events:,} events at 10,000 a second of event time"
    comparison.show(f"{title}, into a blackhole", blackholes, FLINK_TARGETS)
    comparison.show(f"{title}, as views", [case for case in views if case.name in VIEWS], DUCKDB_TARGETS)
    comparison.show(f"{title}, the other views", [case for case in views if case.name not in VIEWS])


def _blackhole_case(bench: Bench, name: str, events: int) -> Case:
    tine = _measure_tine(bench, f"{name}_blackhole", nexmark.tine_blackhole(name, events))
    if name in NOT_IN_FLINK:
        return Case(name, tine)
    return Case(name, tine, flink=bench.flink(name, partial(flink_job, name, events), by_default=True))


def _view_case(bench: Bench, name: str, events: int) -> Case:
    tine = _measure_tine(bench, f"{name}_view", nexmark.tine_view(name, events))
    if bench.tine and name in CHECKED_IN_FULL:
        _check_tine(bench.tine, name, events)
    return Case(name, tine, duckdb=bench.duckdb(name, nexmark.duckdb_table(name, events)))


def _measure_tine(bench: Bench, case: str, script: str) -> Measurement | None:
    file = bench.script(case, script)
    return bench.record(case, "tine", bench.tine.measure(file, "--drain")) if bench.tine else None


def flink_job(name: str, events: int) -> flink.Job:
    return flink.Job(
        full=nexmark.flink_query(name, events),
        empty=nexmark.flink_query(name, 0),
        sample=nexmark.flink_query(name, SAMPLE_EVENTS),
        check=None if name in UNCHECKED_IN_FLINK else partial(_check, "Flink", name, SAMPLE_EVENTS),
    )


def _check_tine(tine: Tine, name: str, events: int) -> None:
    _check("Tine", name, events, tine.query(ANSWERS.get(name, ALL_ROWS)))


def _check(engine: str, name: str, events: int, rows: Path) -> None:
    with answers.oracle(nexmark.duckdb_table(name, events)) as oracle:
        oracle.check(engine, ANSWERS.get(name, ALL_ROWS), rows)
