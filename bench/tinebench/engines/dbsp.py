"""The circuits in `bench/dbsp`, timed as a whole process."""

import functools
from pathlib import Path

from tinebench import cache, process
from tinebench.measurement import Measurement

SOURCES = cache.BENCH / "dbsp"
# The least is about the number of txids into which Tine cuts these inputs.
STEPS = (3, 20, 60)


@functools.cache
def _program() -> Path:
    return cache.built("dbsp") / "dbsp-circuits"


def version() -> str:
    files = [SOURCES / "Cargo.lock", *sorted(SOURCES.glob("src/*.rs"))]
    return cache.digest(str(STEPS), *(file.read_text() for file in files))


def write_answer(query: str, source: Path, csv: Path) -> None:
    process.run([_program(), query, source, str(max(STEPS)), csv])


def measure(query: str, source: Path, runs: int) -> Measurement:
    """With the number of steps that is fastest in one run of each. That run is the first of its samples."""

    def once(steps: int) -> process.Usage:
        return process.run([_program(), query, source, str(steps)])

    tried = {steps: once(steps) for steps in STEPS}
    process.progress(
        f"dbsp {query}: " + ", ".join(f"{it.seconds:.3f} s in {steps} steps" for steps, it in tried.items())
    )
    best = min(tried, key=lambda steps: tried[steps].seconds)
    usages = [tried[best], *(once(best) for _ in range(runs - 1))]
    return Measurement([usage.seconds for usage in usages], max(usage.peak_bytes for usage in usages))
