"""Latency: a DRPC key look-up on few keys and on many (`http`, `call`), and the sample word count (`sample`)."""

import random
import re
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from tinebench import process, report
from tinebench.bench import Bench
from tinebench.engines import drpc
from tinebench.engines.tine import Tine
from tinebench.inputs import text
from tinebench.measurement import Measurement

SCRIPT = Path("examples", "wordcount.sql")
FEW_KEYS = 10_000
MANY_KEYS = 10_000_000
REQUESTS_PER_RUN = 5_000
PROCESSES_PER_RUN = 10
RATIO_MAX = 2
SAMPLE_SECONDS_MAX = 0.1


def run(bench: Bench) -> None:
    if not bench.tine:
        return
    if ways := bench.cases(WAYS):
        with bench.attempt("keys"):
            _show_lookups(bench, bench.tine, ways)
    if bench.cases(["sample"]):
        with bench.attempt("sample"):
            _show_sample(bench, bench.tine)


def _show_lookups(bench: Bench, tine: Tine, ways: list[str]) -> None:
    sizes = (FEW_KEYS, bench.scaled(MANY_KEYS))
    medians: dict[str, list[float]] = {way: [] for way in ways}
    for keys in sizes:
        tine.run_afresh(SCRIPT, "-p", f"input={text.keys(keys)}")
        for way in ways:
            samples = WAYS[way](tine, keys, bench.options.runs)
            medians[way].append(bench.record(f"{way}_{keys}", "tine", Measurement(samples)).seconds)
    report.table(
        "A DRPC key look-up",
        ["Case", *(f"ms at {keys:,} keys" for keys in sizes), "Ratio", f"Within {RATIO_MAX}x"],
        [
            [
                way,
                *map(report.milliseconds, (few, many)),
                report.times(many / few),
                report.verdict(many <= RATIO_MAX * few),
            ]
            for way, (few, many) in medians.items()
        ],
    )


def _over_http(tine: Tine, keys: int, runs: int) -> list[float]:
    with (
        drpc.serve(tine, SCRIPT, "-p", f"input={text.keys(keys)}") as ports,
        closing(drpc.Client(ports.http)) as client,
    ):

        def ask(word: str) -> tuple[float, str]:
            start = time.perf_counter()
            body = client.get(f"/drpc/words/{word}")
            return time.perf_counter() - start, body.decode()

        return _look_up(ask, keys, runs * REQUESTS_PER_RUN)


def _as_processes(tine: Tine, keys: int, runs: int) -> list[float]:
    def ask(word: str) -> tuple[float, str]:
        usage = process.run(tine.command("call", "words", word))
        return usage.seconds, usage.stdout

    return _look_up(ask, keys, runs * PROCESSES_PER_RUN)


WAYS = {"call": _as_processes, "http": _over_http}


def _look_up(ask: Callable[[str], tuple[float, str]], keys: int, count: int) -> list[float]:
    """The seconds that each of `count` random keys took. The only number in a reply must be the key's count."""
    samples = []
    for number in random.Random(0).choices(range(keys), k=count):
        word, wanted = text.key(number), text.key_occurrences(number)
        seconds, reply = ask(word)
        if re.findall(r"\d+", reply) != [str(wanted)]:
            raise process.BenchError(f"words({word}) should be {wanted}, but gave {reply!r}")
        samples.append(seconds)
    return samples


def _show_sample(bench: Bench, tine: Tine) -> None:
    ways: dict[str, Callable[[], process.Usage]] = {
        "without_state": lambda: process.run([tine.binary, "run", SCRIPT]),
        "with_state": lambda: tine.run_afresh(SCRIPT),
    }
    rows = []
    for way, start in ways.items():
        samples = [start().seconds for _ in range(bench.options.runs * PROCESSES_PER_RUN)]
        median = bench.record(f"sample_{way}", "tine", Measurement(samples)).seconds
        rows.append([way.replace("_", " "), report.milliseconds(median), report.verdict(median <= SAMPLE_SECONDS_MAX)])
    report.table("The sample word count", ["Case", "ms", f"Within {SAMPLE_SECONDS_MAX * 1000:g} ms"], rows)
