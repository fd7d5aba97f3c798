"""DuckDB: a fresh process for each run, timed from inside so that Python's start-up is left out."""

import sys
from pathlib import Path

from tinebench import process
from tinebench.measurement import Measurement


def run(script: Path, packages: Path | None = None) -> process.Usage:
    """Runs the script, on the DuckDB in `packages` if that is given."""
    worker = Path(__file__).with_name("duck_worker.py")
    return process.run([sys.executable, worker, script], {"PYTHONPATH": str(packages)} if packages else None)


def measure(script: Path, runs: int) -> Measurement:
    usages = [run(script) for _ in range(runs)]
    return Measurement([float(usage.stdout) for usage in usages], max(usage.peak_bytes for usage in usages))
