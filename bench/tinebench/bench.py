"""What a suite is given: the options, its cases, and the engines to measure them on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tinebench import cache
from tinebench.engines import duck, flink
from tinebench.engines.tine import Tine
from tinebench.measurement import Measurement
from tinebench.process import BenchError, progress


class Options:
    """The command line. `bench/run --help` describes each field."""

    suites: list[str]
    only: list[str] | None
    peers: list[str] | None
    scale: float
    runs: int
    flink_runs: int | None
    tine: Path | None
    reuse_peers: bool
    peers_only: bool
    chart: Path | None


class Bench:
    """One suite's run."""

    def __init__(self, suite: str, options: Options, binary: Path | None) -> None:
        self.suite = suite
        self.options = options
        self.folder = cache.CACHE / "work" / suite
        self.folder.mkdir(parents=True, exist_ok=True)
        self.tine = Tine(binary, self.folder, options.runs) if binary else None
        self.failures: list[str] = []
        self.cases_run = 0

    def scaled(self, size: float) -> int:
        return max(1, round(size * self.options.scale))

    def cases(self, names: Iterable[str]) -> list[str]:
        """Those of the names that `--only` lets through."""
        chosen = [name for name in names if self.options.only is None or name in self.options.only]
        self.cases_run += len(chosen)
        return chosen

    @contextmanager
    def attempt(self, case: str) -> Iterator[None]:
        """Records a failure and goes on, so that one broken case does not cost the others' figures."""
        try:
            yield
        except BenchError as error:
            progress(f"{self.suite} {case} FAILED: {error}")
            self.failures.append(f"{self.suite} {case}")

    def script(self, name: str, text: str) -> Path:
        """Writes a script where it stays after the run, so that it can be rerun under a profiler."""
        file = self.folder / f"{name}.sql"
        file.write_text(text)
        return file

    def record(self, case: str, engine: str, measurement: Measurement, version: str = "latest") -> Measurement:
        measurement.save(self._saved(case, engine, version))
        progress(f"{self.suite} {case}: {engine} {measurement.seconds:.4g} s")
        return measurement

    def duckdb(self, case: str, sql: str, runs: int | None = None) -> Measurement | None:
        if not self.wants("duckdb"):
            return None
        script = self.script(f"{case}_duckdb", sql)
        version = cache.digest(sql, cache.pins("base").read_text())
        return self.peer(case, "duckdb", version, lambda: duck.measure(script, runs or self.options.runs))

    def flink(self, case: str, job: Callable[[], flink.Job]) -> Measurement | None:
        if not self.wants("flink"):
            return None
        wanted = job()
        runs = self.options.flink_runs or self.options.runs
        return self.peer(case, "flink", wanted.version(), lambda: flink.measure(wanted, self.folder / case, runs))

    def wants(self, peer: str) -> bool:
        return self.options.peers is None or peer in self.options.peers

    def peer(self, case: str, peer: str, version: str, measure: Callable[[], Measurement]) -> Measurement:
        """`version` covers the query, input and settings, so that a saved timing of other work is never reused."""
        saved = self._saved(case, peer, version)
        if self.options.reuse_peers and saved.exists():
            return Measurement.load(saved)
        return self.record(case, peer, measure(), version)

    def _saved(self, case: str, engine: str, version: str) -> Path:
        return cache.CACHE / "results" / self.suite / f"{case}.{engine}.x{self.options.scale:g}.{version}.json"
