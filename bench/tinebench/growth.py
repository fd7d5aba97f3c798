"""Running cases at a tiny, a usual and a tenfold size, once each, to see what grows faster than its input."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tinebench import answers, process, report
from tinebench.bench import Bench
from tinebench.engines import duck
from tinebench.engines.tine import Tine

SIZES = {"tiny": 0.01, "usual": 1, "tenfold": 10}
# Sorting, and state that outgrows the processor's caches, cost a little more than in proportion.
GROWTH_MAX = 14
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float | None = None
    peak_bytes: int | None = None
    duckdb_seconds: float | None = None

    @staticmethod
    def of(usage: process.Usage, duckdb_seconds: float | None = None) -> "Timing":
        return Timing(usage.seconds, usage.cpu_seconds, usage.peak_bytes, duckdb_seconds)

    @staticmethod
    def since(began: float) -> "Timing":
        return Timing(time.perf_counter() - began)


@dataclass(frozen=True)
class Trial:
    """One case at one size."""

    bench: Bench
    tine: Tine
    case: str
    label: str
    size: int

    def script(self, text: str, part: str = "") -> Path:
        return self.bench.script(f"{self.case}_{self.label}{part}", text)

    def file(self, text: str) -> Path:
        """Holds rows until the next call."""
        file = self.bench.folder / "rows.csv"
        file.write_text(text)
        return file

    def run(self, script: str, before: str = "") -> process.Usage:
        """What comes before is not timed, but has a run of its own on the same state."""
        options = ("--name", "trial", "--drain", "--format", "csv")
        if not before:
            return self.tine.run_afresh(self.script(script), *options)
        self.tine.run_afresh(self.script(before, "_before"), *options)
        return self.tine.resume(self.script(before + script), *options)

    def check(self, duckdb_script: str, *queries: str) -> None:
        with answers.oracle(duckdb_script) as oracle:
            for query in queries:
                oracle.check("Tine", query, self.tine.query(query))

    def duckdb_seconds(self, script: str) -> float | None:
        if self.label != "tenfold" or not self.bench.wants("duckdb"):
            return None
        return duck.measure(self.script(script, "_duckdb"), runs=1).seconds


@dataclass(frozen=True)
class Case:
    usual_size: int
    unit: str
    measure: Callable[[Trial], Timing]


def run(bench: Bench, title: str, cases: Mapping[str, Case]) -> None:
    if not bench.tine:
        return
    tine, rows = bench.tine.under("timeout", "--foreground", "--kill-after=5", str(PATIENCE_SECONDS)), []
    for name in bench.cases(cases):
        case = cases[name]
        with bench.attempt(name):
            trials = [Trial(bench, tine, name, label, bench.scaled(case.usual_size * x)) for label, x in SIZES.items()]
            rows.append([name, f"{bench.scaled(case.usual_size):,} {case.unit}", *_cells(*map(case.measure, trials))])
            process.progress(f"{bench.suite} {' | '.join(rows[-1])}")
    times = ["Tiny s", "Usual s", "Tenfold s", "Growth", "Tenfold CPU s", "CPU growth", "Tenfold MB"]
    if rows:
        report.table(title, ["Case", "Usual size", *times, "DuckDB's tenfold s", "Tine's time / DuckDB's"], rows)
        report.paragraph(f"Growth is the tenfold time over the usual one. It is bold above {GROWTH_MAX}x.")


def _cells(tiny: Timing, usual: Timing, tenfold: Timing) -> list[str]:
    cpu, peer, absent = tenfold.cpu_seconds, tenfold.duckdb_seconds, [report.ABSENT] * 2
    return [
        *(report.seconds(timing.seconds) for timing in (tiny, usual, tenfold)),
        _growth(tenfold.seconds / usual.seconds),
        *([report.seconds(cpu), _growth(cpu / usual.cpu_seconds)] if cpu and usual.cpu_seconds else absent),
        report.megabytes(tenfold.peak_bytes),
        *([report.seconds(peer), report.times(tenfold.seconds / peer)] if peer else absent),
    ]


def _growth(ratio: float) -> str:
    return f"**{ratio:.1f}x**" if ratio > GROWTH_MAX else f"{ratio:.1f}x"
