"""Word count and Nexmark against Flink, dbsp, DuckDB and Tine on one core, with a chart of the ratios.

Each view is timed once, and that time stands against every peer that is compared with a view.
"""

import os
from dataclasses import dataclass, field
from statistics import geometric_mean

from tinebench import answers, chart, comparison, report
from tinebench.bench import Bench
from tinebench.comparison import (
    MEMORY_OF_FLINK,
    SPEED_OF_DBSP,
    SPEED_OF_FLINK,
    SPEED_OF_ONE_CORE,
    TIME_OF_DUCKDB,
    Case,
    Target,
)
from tinebench.engines import dbsp
from tinebench.measurement import Measurement
from tinebench.suites import backends
from tinebench.suites.wide import views
from tinebench.workloads import NOT_IN_FLINK, SAMPLE_SIZE, WORKLOADS, Workload

AGAINST_DBSP = ("wordcount", "q4", "q17", "q19")
AGAINST_DUCKDB = ("wordcount", "q1", "q4", "q5", "q17")
AGAINST_ONE_CORE = ("wordcount", "q1", "q4", "q5", "q17", "q19")
# These answers are small enough to compare on the timed input too.
CHECKED_IN_FULL = ("wordcount", "q4", "q5", "q17")
# One key has half of them.
SKEWED_ROWS = 10_000_000

FLINK_TARGETS = (
    Target(SPEED_OF_FLINK, 10, at_least=True, mean=True),
    Target(SPEED_OF_FLINK, 3, at_least=True),
    Target(MEMORY_OF_FLINK, 0.5),
)
DBSP_TARGETS = (Target(SPEED_OF_DBSP, 2, at_least=True, mean=True), Target(SPEED_OF_DBSP, 1, at_least=True))
DUCKDB_TARGETS = (Target(TIME_OF_DUCKDB, 1.25, mean=True),)
CORE_TARGETS = (Target(SPEED_OF_ONE_CORE, 1.7, at_least=True),)


@dataclass
class Results:
    flink: list[Case] = field(default_factory=list)
    dbsp: list[Case] = field(default_factory=list)
    duckdb: list[Case] = field(default_factory=list)
    other_views: list[Case] = field(default_factory=list)
    cores: list[Case] = field(default_factory=list)


def run(bench: Bench) -> None:
    results = Results()
    for name in bench.cases(WORKLOADS):
        with bench.attempt(name):
            _measure(bench, WORKLOADS[name], results)
    for name in bench.cases(views.SKEWED):
        with bench.attempt(name):
            results.cores += _skewed(bench, name)
    words, events = (bench.scaled(WORKLOADS[name].size) for name in ("wordcount", "q0"))
    report.paragraph(f"Word count has {words:,} words, and Nexmark {events:,} events at 10,000 a second of event time.")
    comparison.show("Against Flink, with Nexmark into a blackhole", results.flink, FLINK_TARGETS)
    if tried := [case.name for case in results.flink if case.flink and backends.rocksdb_won(case.name)]:
        report.paragraph(f"Flink's figures are its faster backend's for {', '.join(tried)}, and else the heap's.")
    comparison.show("Views against dbsp", results.dbsp, DBSP_TARGETS)
    comparison.show("Views against DuckDB", results.duckdb, DUCKDB_TARGETS)
    comparison.show("The other views against DuckDB", results.other_views)
    comparison.show("Two workers on two cores, against one pinned to one core", results.cores, CORE_TARGETS)
    _draw(bench, results)


def _measure(bench: Bench, work: Workload, results: Results) -> None:
    name, size = work.name, bench.scaled(work.size)
    _time(bench, f"{name}_sample", work.tine_view(SAMPLE_SIZE), runs=1)
    _check_tine(bench, work, SAMPLE_SIZE)

    runs = bench.options.runs if name in (*AGAINST_DBSP, *AGAINST_DUCKDB, *AGAINST_ONE_CORE) else 1
    view = _time(bench, f"{name}_view", work.tine_view(size), runs)
    if name in CHECKED_IN_FULL:
        _check_tine(bench, work, size)
    batch = Case(name, view, duckdb=bench.duckdb(name, work.duckdb_table(size), runs))
    (results.duckdb if name in AGAINST_DUCKDB else results.other_views).append(batch)
    if name in AGAINST_ONE_CORE:
        results.cores += _cores(bench, name, work.tine_view(size), view)
    if name in AGAINST_DBSP and bench.wants("dbsp"):
        results.dbsp.append(Case(name, view, dbsp=_dbsp(bench, work, size)))

    blackhole = work.tine_blackhole
    streamed = _time(bench, f"{name}_blackhole", blackhole(size), bench.options.runs) if blackhole else view
    results.flink.append(Case(name, streamed, flink=_flink(bench, work, size)))


def _time(bench: Bench, case: str, script: str, runs: int, cores: int | None = None) -> Measurement | None:
    if not (tine := bench.tine):
        return None
    file, workers = bench.script(case, script), []
    if cores:
        tine = tine.under("taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])))
        workers = ["--workers", str(cores)]
    return bench.record(case, "tine", tine.measure(file, "--drain", *workers, runs=runs))


def _check_tine(bench: Bench, work: Workload, size: int) -> None:
    if bench.tine:
        work.check("Tine", size, bench.tine.query(work.answer))


def _cores(bench: Bench, name: str, script: str, on_all: Measurement | None = None) -> list[Case]:
    """A time that was taken on all of the cores serves, if they are two."""
    if not bench.wants("one-core"):
        return []
    reusable, runs = on_all if len(os.sched_getaffinity(0)) == 2 else None, bench.options.runs
    one = _time(bench, f"{name}_one_core", script, runs, cores=1)
    return [Case(name, reusable or _time(bench, f"{name}_two_cores", script, runs, cores=2), one_core=one)]


def _skewed(bench: Bench, name: str) -> list[Case]:
    view, rows = views.keyed("hot", views.SKEWED[name]), bench.scaled(SKEWED_ROWS)
    cases = _cores(bench, name, view.tine_script(rows))
    if cases and bench.tine:
        with answers.oracle(view.duckdb_script(rows)) as oracle:
            oracle.check("Tine", views.digest(), bench.tine.query(views.digest()))
    return cases


def _dbsp(bench: Bench, work: Workload, size: int) -> Measurement:
    rows = bench.folder / f"{work.name}_dbsp.csv"
    dbsp.write_answer(work.name, work.input(SAMPLE_SIZE), rows)
    work.check("dbsp", SAMPLE_SIZE, rows)
    source = work.input(size)
    return bench.peer(work.name, "dbsp", dbsp.version(), lambda: dbsp.measure(work.name, source, bench.options.runs))


def _flink(bench: Bench, work: Workload, size: int) -> Measurement | None:
    if work.name in NOT_IN_FLINK:
        return None
    heap = bench.flink(work.name, lambda: work.flink_job(size))
    if not (heap and backends.rocksdb_won(work.name)):
        return heap
    rocksdb = bench.flink(f"{work.name}_rocksdb", lambda: backends.on_rocksdb(work.flink_job(size), heap.seconds))
    return rocksdb if rocksdb and rocksdb.seconds < heap.seconds else heap


def _draw(bench: Bench, results: Results) -> None:
    def against_duckdb(cases: list[Case]) -> dict[str, float]:
        return {name: 1 / ratio for name, ratio in TIME_OF_DUCKDB.values(cases).items()}

    speeds = {
        "Times as fast as Flink": SPEED_OF_FLINK.values(results.flink),
        "Times as fast as dbsp circuits in memory": SPEED_OF_DBSP.values(results.dbsp),
        "Times as fast as DuckDB's batch query": against_duckdb(results.duckdb),
        "The same, on the other queries": against_duckdb(results.other_views),
        "Times as fast on two cores as on one": SPEED_OF_ONE_CORE.values(results.cores),
    }
    groups = {title: {**it, "geometric mean": geometric_mean(it.values())} for title, it in speeds.items() if it}
    if groups:
        file = bench.options.chart or bench.folder / "speed.svg"
        file.write_text(chart.svg(groups))
        report.paragraph(f"The chart is in `{file}`.")
