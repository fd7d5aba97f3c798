"""A windowed query into a blackhole needs no more memory or disk when its input is ten times as long."""

from collections.abc import Sequence

from tinebench import report
from tinebench.bench import Bench
from tinebench.engines.tine import Tine
from tinebench.inputs import nexmark
from tinebench.measurement import Measurement

# A sliding window, a time-bounded join, a window join, and sessions.
QUERIES = ("q5", "q7", "q8", "q11")
SHORT_EVENTS = 1_000_000
LONG_EVENTS = 10_000_000
GROWTH_MAX = 1.5
# The store grows by whole segments, so the ratio of two smaller sizes says nothing.
SIZE_FLOOR_BYTES = 16 * report.MB


def run(bench: Bench) -> None:
    if not bench.tine:
        return
    sizes = (bench.scaled(SHORT_EVENTS), bench.scaled(LONG_EVENTS))
    rows = []
    for name in bench.cases(QUERIES):
        with bench.attempt(name):
            measured = [_measure(bench, bench.tine, name, events) for events in sizes]
            rows.append(_row(f"{name} memory", [each.peak_bytes or 0 for each in measured]))
            rows.append(_row(f"{name} state", [each.state_bytes or 0 for each in measured]))
    if rows:
        header = ["Peak", *(f"MB at {events:,} events" for events in sizes), "Growth", f"Within {GROWTH_MAX}x"]
        report.table("Windowed queries on a longer input", header, rows)


def _measure(bench: Bench, tine: Tine, name: str, events: int) -> Measurement:
    """Watches the state folder meanwhile: the end of the input closes every window, which would hide its growth."""
    case = f"{name}_{events}"
    script = bench.script(case, nexmark.tine_blackhole(name, events))
    return bench.record(case, "tine", tine.measure_with_peak_disk(script, "--drain"))


def _row(label: str, sizes_bytes: Sequence[int]) -> list[str]:
    short, long = (max(size, SIZE_FLOOR_BYTES) for size in sizes_bytes)
    growth = long / short
    return [label, *map(report.megabytes, sizes_bytes), report.times(growth), report.verdict(growth <= GROWTH_MAX)]
