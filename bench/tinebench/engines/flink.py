"""Flink: one JVM for all the runs of a query.

A JVM for several queries would be cheaper, but its peak memory would be that of the hungriest. The JVM first answers
the query on a sample, which checks the query and warms the JIT. Its time on empty input is taken off each run.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tinebench import cache, process, sql
from tinebench.measurement import Measurement

RUNNER = cache.BENCH / "flink" / "RunQuery.java"
CHECKPOINTS = cache.CACHE / "flink-checkpoints"

JVM_OPTIONS = (
    "-XX:+UseParallelGC",
    "-XX:MaxRAMPercentage=50",
    "-Duser.timezone=UTC",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
)
# Splitting distinct aggregates stays off: with so little parallelism it slows q15 and q16.
SETTINGS = {
    "parallelism.default": "2",
    "state.backend.type": "hashmap",
    "pipeline.object-reuse": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
    "restart-strategy.type": "none",
    "rest.bind-address": "127.0.0.1",
}
# A finished job may wait a whole interval for a last checkpoint, and that wait is not work.
CHECKPOINTING = {
    "execution.checkpointing.interval": "1 h",
    "execution.checkpointing.checkpoints-after-tasks-finish": "false",
}


@dataclass(frozen=True)
class Job:
    """One script, which ends in a query, over three inputs. `check` judges the rows that the sample gave."""

    full: str
    empty: str
    sample: str
    check: Callable[[Path], None] | None
    settings: Mapping[str, str] = field(default_factory=dict)
    patience_seconds: int | None = None
    jars: Sequence[Path] = ()

    def version(self) -> str:
        settings = {**SETTINGS, **self.settings, **CHECKPOINTING}
        return cache.digest(self.full, str(settings), *JVM_OPTIONS, cache.pins("flink").read_text())


def measure(job: Job, stem: Path, runs: int) -> Measurement:
    """Leaves the scripts and the sample's rows in files whose paths start with `stem`."""
    (sample, empty, full), rows = _write_scripts(job, stem), Path(f"{stem}_flink.csv")
    usage = _run([f"{sample}{os.pathsep}{rows}", empty, empty, *[full] * runs], job.jars)
    if job.check:
        job.check(rows)
    # The first job on empty input loads the blackhole's and the checkpoints' classes, so the second is the start-up.
    start_up, *totals = _seconds(usage)[-runs - 1 :]
    return Measurement([total - start_up for total in totals], usage.peak_bytes)


def seconds_in_one_jvm(jobs: Mapping[str, Job], stem: Path) -> dict[str, float]:
    """One run of each, warmed and less its start-up as in `measure`, but without its memory or its answer."""
    scripts = [script for name, job in jobs.items() for script in _write_scripts(job, Path(f"{stem}_{name}"))]
    seconds = _seconds(_run(scripts))
    return {name: full - empty for name, empty, full in zip(jobs, seconds[1::3], seconds[2::3], strict=True)}


def _write_scripts(job: Job, stem: Path) -> tuple[Path, Path, Path]:
    """Those for the sample, the empty input and the full one."""
    durable = {**CHECKPOINTING, "execution.checkpointing.dir": CHECKPOINTS.as_uri()}
    patience = {"patience": str(job.patience_seconds)} if job.patience_seconds else {}

    def write(name: str, script: str, extra: Mapping[str, str]) -> Path:
        file = Path(f"{stem}_flink_{name}.sql")
        settings = {**SETTINGS, **job.settings, **extra}
        file.write_text(sql.script(*(f"SET {key} = {value}" for key, value in settings.items())) + script)
        return file

    # Collected rows are held back until a checkpoint, so the sample runs without them.
    sample = write("sample", job.sample, {})
    return sample, write("empty", job.empty, durable), write("full", job.full, durable | patience)


def _run(jobs: process.Command, jars: Sequence[Path] = ()) -> process.Usage:
    class_path = os.pathsep.join([_class_path(), *map(str, jars)])
    usage = process.run(["java", *JVM_OPTIONS, "-cp", class_path, "RunQuery", *jobs])
    cache.remove(CHECKPOINTS)
    return usage


def _seconds(usage: process.Usage) -> list[float]:
    """Each job's. Flink logs to the same stream, as when a job is cancelled."""
    return [float(line.split()[1]) for line in usage.stdout.splitlines() if line.startswith("seconds ")]


def _class_path() -> str:
    jars = str(cache.packages("flink") / "pyflink" / "lib" / "*")
    classes = cache.made_once(
        f"packages/flink-runner-{cache.digest(jars, RUNNER.read_text())}",
        lambda folder: process.run(["javac", "-proc:none", "-cp", jars, "-d", folder, RUNNER]),
    )
    return f"{classes}{os.pathsep}{jars}"
