"""Worker processes on one machine: their speed beside one process, their recovery, and what each one more costs."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tinebench import cache, report
from tinebench.bench import Bench
from tinebench.engines import cluster
from tinebench.engines.cluster import Cluster
from tinebench.engines.tine import Tine
from tinebench.measurement import Measurement
from tinebench.process import BenchError
from tinebench.workloads import WORKLOADS, Workload

JOBS = ("wordcount", "q4", "q5")
SHARE_OF_ONE_PROCESS_MIN = 0.7

# Each has 100 random hexadecimal digits.
STATE_ROWS = 1_000_000
# What befalls a topology of two workers, and within how many seconds it must commit again.
FAULTS: dict[str, tuple[Callable[[Cluster], None], int]] = {
    "killed-coordinator": (partial(Cluster.kill_worker, index=0), 5),
    "killed-worker": (partial(Cluster.kill_worker, index=1), 5),
    "lost-node": (partial(Cluster.lose_node_of, index=0), 20),
}

WORKER_COUNTS = (1, 2, 4, 8)
# Bytes for each event hardly depend on the number of events.
EXCHANGE_SHARE = 0.1
COMMITS_UNTIMED, COMMITS = 100, 500
LOOPBACK_BYTES = Path("/sys/class/net/lo/statistics/tx_bytes")


@dataclass(frozen=True)
class Job:
    work: Workload
    events: int
    script: Path

    def check(self, engine: Tine | Cluster) -> None:
        self.work.check("Tine", self.events, engine.query(self.work.answer))


def run(bench: Bench) -> None:
    if not (tine := bench.tine):
        return
    for title, header, cases, row in (
        (
            "Two workers of one thread, and one process of two",
            ["Case", "Events", "Process s", "Workers s", "Share of its speed", f"{SHARE_OF_ONE_PROCESS_MIN:.0%}"],
            JOBS,
            _speed,
        ),
        ("From a fault until a write commits", ["Fault", "Storage MB", "s", "Target s", "Verdict"], FAULTS, _recovery),
        (
            "Bytes on the loopback interface for each event, and for each commit of a one-row INSERT",
            ["Case", *(f"{job} B" for job in JOBS), "Commit B", "Commit p50 ms", "Commit p99 ms"],
            [f"workers-{count}" for count in WORKER_COUNTS],
            _costs,
        ),
    ):
        rows = []
        for case in bench.cases(cases):
            with bench.attempt(case):
                rows.append([case, *row(bench, tine, case)])
        if rows:
            report.table(title, header, rows)


def _job(bench: Bench, name: str, share: float = 1) -> Job:
    work = WORKLOADS[name]
    events = bench.scaled(work.size * share)
    return Job(work, events, bench.script(f"{name}_{events}", work.tine_view(events)))


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _speed(bench: Bench, tine: Tine, name: str) -> list[str]:
    job, samples = _job(bench, name), []
    alone = bench.record(name, "tine", tine.measure(job.script, "--workers", "2"))
    job.check(tine)
    for _ in range(bench.options.runs):
        with cluster.running(tine.binary, nodes=2, workers=2) as workers:
            samples.append(_seconds(partial(workers.submit, job.script)))
            job.check(workers)
    together = bench.record(name, "cluster", Measurement(samples))
    share = alone.seconds / together.seconds
    seconds = map(report.seconds, (alone.seconds, together.seconds))
    return [f"{job.events:,}", *seconds, f"{share:.0%}", report.verdict(share >= SHARE_OF_ONE_PROCESS_MIN)]


def _recovery(bench: Bench, tine: Tine, fault: str) -> list[str]:
    (strike, seconds_max), rows, samples = FAULTS[fault], bench.scaled(STATE_ROWS), []
    script = bench.script(
        "state",
        "CREATE SOURCE made (id BIGINT, body TEXT) WITH (connector = 'datagen', 'fields.id.kind' = 'sequence', "
        f"rows = {rows}, rate = 1000000000);\n"
        "CREATE MATERIALIZED VIEW kept AS SELECT id, body FROM made;\n",
    )
    for _ in range(bench.options.runs):
        with cluster.running(tine.binary, nodes=3, workers=2) as workers:
            workers.submit(script)
            stored_bytes, began = cache.disk_bytes(workers.storage), time.perf_counter()
            strike(workers)
            cluster.until("a write commits", workers.try_write)
            samples.append(time.perf_counter() - began)
            found = workers.query("SELECT count(*), sum(id), sum(length(body)) FROM kept").read_text().split()[-1]
            if found != f"{rows},{rows * (rows - 1) // 2},{rows * 100}":
                raise BenchError(f"the state of {rows} rows came back as {found}")
    seconds = bench.record(fault, "cluster", Measurement(samples, state_bytes=stored_bytes)).seconds
    return [
        report.megabytes(stored_bytes),
        report.seconds(seconds),
        str(seconds_max),
        report.verdict(seconds <= seconds_max),
    ]


def _costs(bench: Bench, tine: Tine, case: str) -> list[str]:
    """The count includes what clients and ZooKeeper say, and whatever else runs. It leaves out the storage."""
    count, cells = int(case.removeprefix("workers-")), []
    for name in JOBS:
        job = _job(bench, name, EXCHANGE_SHARE)
        with cluster.running(tine.binary, nodes=count, workers=count) as workers:
            before = _bytes_sent()
            workers.submit(job.script)
            cells.append(f"{(_bytes_sent() - before) / job.events:.1f}")
            job.check(workers)
    with cluster.running(tine.binary, nodes=count, workers=count) as workers:
        _commit_seconds(workers, COMMITS_UNTIMED)
        before, samples = _bytes_sent(), _commit_seconds(workers, COMMITS)
        cells.append(f"{(_bytes_sent() - before) / COMMITS:.0f}")
    median = bench.record(case, "cluster", Measurement(samples)).seconds
    return [*cells, *map(report.milliseconds, (median, statistics.quantiles(samples, n=100)[-1]))]


def _commit_seconds(workers: Cluster, count: int) -> list[float]:
    def write() -> None:
        if not workers.try_write():
            raise BenchError("a write failed")

    return [_seconds(write) for _ in range(count)]


def _bytes_sent() -> int:
    return int(LOOPBACK_BYTES.read_text())
