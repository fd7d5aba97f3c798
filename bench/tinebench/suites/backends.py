"""Flink's two state backends on each query that keeps state, at a tenth of the size, in one JVM for each backend.

It leaves a mark for each query on which RocksDB wins, and `headline` then tries RocksDB there too.
"""

import math
from dataclasses import replace
from pathlib import Path

from tinebench import cache, report
from tinebench.bench import Bench
from tinebench.engines import flink
from tinebench.workloads import WORKLOADS

STATEFUL = ("wordcount", *(f"q{number}" for number in (3, 4, 5, 7, 8, 9, 11, 12, 15, 16, 17, 18, 19, 20)))
SHARE = 0.1
# Enough that RocksDB keeps all of the state in its buffers.
ROCKSDB = {"state.backend.type": "rocksdb", "taskmanager.memory.managed.size": "4g"}
# RocksDB is stopped once it has lost by this much.
TIMES_MAX = 1.5
START_UP_SECONDS_MAX = 2


def on_rocksdb(job: flink.Job, heap_seconds: float) -> flink.Job:
    patience = math.ceil(TIMES_MAX * max(heap_seconds, 0)) + START_UP_SECONDS_MAX
    return replace(job, settings=ROCKSDB, patience_seconds=patience)


def rocksdb_won(name: str) -> bool:
    return _mark(name).exists()


def _mark(name: str) -> Path:
    return cache.CACHE / "work" / "backends" / f"{name}.rocksdb-won"


def run(bench: Bench) -> None:
    if not bench.wants("flink") or not (names := bench.cases(STATEFUL)):
        return
    jobs = {name: WORKLOADS[name].flink_job(bench.scaled(WORKLOADS[name].size * SHARE)) for name in names}
    heap = flink.seconds_in_one_jvm(jobs, bench.folder / "heap")
    jobs = {name: on_rocksdb(job, heap[name]) for name, job in jobs.items()}
    rocksdb, rows = flink.seconds_in_one_jvm(jobs, bench.folder / "rocksdb"), []
    for name in names:
        _mark(name).unlink(missing_ok=True)
        if rocksdb[name] < heap[name]:
            _mark(name).touch()
        bound = "at least " if rocksdb[name] >= TIMES_MAX * heap[name] else ""
        times = [report.seconds(heap[name]), bound + report.seconds(rocksdb[name])]
        rows.append([name, *times, "**RocksDB**" if rocksdb_won(name) else "heap"])
    report.table("Flink's state backends, on a tenth of the input", ["Case", "Heap s", "RocksDB s", "Faster"], rows)
