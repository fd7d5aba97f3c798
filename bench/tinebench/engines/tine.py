"""Tine: the real binary, with default settings, timed as a whole process."""

import copy
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Self

from tinebench import cache, process
from tinebench.measurement import Measurement

POLL_SECONDS = 0.02


def build() -> Path:
    # Not captured: a first build is long, and cargo shows its progress.
    cargo = ["cargo", "build", "--release", "--workspace", "--bins", "--examples"]
    if subprocess.run(cargo, cwd=process.REPOSITORY).returncode != 0:
        raise process.BenchError("cannot build Tine")
    return _release_folder() / "tine"


def _release_folder() -> Path:
    metadata = json.loads(process.run(["cargo", "metadata", "--format-version", "1", "--no-deps"]).stdout)
    return Path(metadata["target_directory"], "release")


class Tine:
    """The binary and one state folder, which holds what the last run left."""

    def __init__(self, binary: Path, folder: Path, runs: int) -> None:
        self.binary = binary
        self.state = folder / "state"
        self._rows = folder / "tine.csv"
        self._runs = runs
        self._wrapper: process.Command = ()

    def under(self, *wrapper: str) -> Self:
        """The same, but started by a program such as `taskset`."""
        wrapped = copy.copy(self)
        wrapped._wrapper = wrapper
        return wrapped

    def example(self, name: str) -> Path:
        """A program from `examples/rust`: beside the binary, or else where cargo builds it."""
        beside = self.binary.parent / "examples" / name
        return beside if beside.exists() else _release_folder() / "examples" / name

    def command(self, *arguments: str | Path) -> process.Command:
        return [*self._wrapper, self.binary, *arguments, "--state", self.state]

    def resume(self, script: Path, *options: str) -> process.Usage:
        return process.run(self.command("run", script, *options))

    def run_afresh(self, script: Path, *options: str) -> process.Usage:
        cache.remove(self.state)
        return self.resume(script, *options)

    def measure(self, script: Path, *options: str, runs: int | None = None) -> Measurement:
        usages = [self.run_afresh(script, *options) for _ in range(runs or self._runs)]
        peak_bytes = max(usage.peak_bytes for usage in usages)
        return Measurement([usage.seconds for usage in usages], peak_bytes, cache.disk_bytes(self.state))

    def measure_with_peak_disk(self, script: Path, *options: str) -> Measurement:
        cache.remove(self.state)
        state_bytes = 0
        with ThreadPoolExecutor() as threads:
            running = threads.submit(self.measure, script, *options)
            while not running.done():
                wait([running], POLL_SECONDS)
                state_bytes = max(state_bytes, cache.disk_bytes(self.state))
        return replace(running.result(), state_bytes=state_bytes)

    def query(self, query: str) -> Path:
        """A CSV file of the query's rows, which the next query overwrites."""
        self._rows.write_text(process.run(self.command("query", query, "--format", "csv")).stdout)
        return self._rows
