"""Word count beside Apache Storm: `tuples` with acking, the same with a Python bolt (`shell`), and `trident`."""

import os
import statistics
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tinebench import cache, process, report
from tinebench.bench import Bench
from tinebench.engines import storm
from tinebench.engines.tine import Tine
from tinebench.inputs import text

WORDS = 1_000_000
FEW_WORDS = 100_000
ACKING = {"topology.acker.executors": 1, "topology.max.spout.pending": 2000, "topology.producer.batch.size": 500}
# A ShellBolt emits from a thread whose batches Storm never flushes.
UNBATCHED = {**ACKING, "topology.producer.batch.size": 1}
BATCHING = {"topology.trident.batch.emit.interval.millis": 1, "topology.max.spout.pending": 8}


@dataclass(frozen=True)
class Work:
    example: str
    words: int
    tine_passes: int
    storm_passes: int
    # Storm runs with each, and its best counts.
    tunings: tuple[Mapping[str, int], ...]
    times_storm: int


WORKS = {
    "tuples": Work("tuple_word_count", WORDS, 20, 4, ({"tasks": 1, **ACKING}, {"tasks": 2, **ACKING}), 5),
    "shell": Work("word_count", FEW_WORDS, 3, 3, ({"tasks": 1, **UNBATCHED}, {"tasks": 2, **UNBATCHED}), 1),
    "trident": Work("trident_word_count", WORDS, 30, 3, ({"tasks": 1, **BATCHING}, {"tasks": 2, **BATCHING}), 20),
}


def run(bench: Bench) -> None:
    if not bench.tine:
        return
    rows = []
    for name in bench.cases(WORKS):
        with bench.attempt(name):
            rows.append(_row(name, WORKS[name], bench, bench.tine))
    header = ["Word count", "Tine, words a second", "Tine MB", "Storm", "Storm MB", "Ratio", "Target"]
    report.table("Beside Storm", header, rows)


def _rate(engine: str, result: str, file: Path, passes: int) -> float:
    seconds, words, distinct = result.split()
    wanted = file.read_text().split()
    if (int(words), int(distinct)) != (len(wanted) * passes, len(set(wanted))):
        raise process.BenchError(f"{engine} counted {words} words, of which {distinct} are distinct")
    return int(words) / float(seconds)


def _row(name: str, work: Work, bench: Bench, tine: Tine) -> list[str]:
    file = text.words(bench.scaled(work.words))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {"PYTHONPATH": str(cache.packages("pystorm")), "PATH": path}
    command: list[str | Path] = [tine.binary.parent / "examples" / work.example, file, str(work.tine_passes)]
    usages = []
    for _ in range(bench.options.runs):
        cache.remove(tine.state)
        usages.append(process.run([*command, tine.state] if name == "trident" else command, environment))
    own = statistics.median(_rate("Tine", usage.stdout, file, work.tine_passes) for usage in usages)
    passes = (work.storm_passes, work.storm_passes)
    results = [storm.count_words(name, file, passes, tuning, environment) for tuning in work.tunings]
    peer, peer_bytes = max((_rate("Storm", result, file, work.storm_passes), peak) for result, peak in results)
    return [
        name,
        f"{own:,.0f}",
        report.megabytes(max(usage.peak_bytes for usage in usages)),
        f"{peer:,.0f}",
        report.megabytes(peer_bytes),
        report.times(own / peer),
        f"{work.times_storm}x: {report.verdict(own >= work.times_storm * peer)}",
    ]
