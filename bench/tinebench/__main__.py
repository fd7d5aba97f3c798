"""Measure Tine beside its peers, check that their answers agree, and print Markdown tables.

The exit status is 1 if an engine failed or an answer differed. A missed target is only marked.
"""

import argparse
import sys
from pathlib import Path

from tinebench import report
from tinebench.bench import Bench, Options
from tinebench.engines import tine
from tinebench.process import BenchError
from tinebench.suites import SUITES

PEERS = ("duckdb", "flink", "dbsp", "one-core")


def comma_list(text: str) -> list[str]:
    return [item for item in text.split(",") if item]


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--only", type=comma_list, metavar="CASES", help="run only these cases, such as q4,q5")
    add("--peers", type=comma_list, help=f"time these of {','.join(PEERS)}, or '' for none (default: all)")
    add("--scale", type=float, default=1.0, metavar="X", help="multiply the size of each input")
    add("--runs", type=int, default=3, metavar="N", help="runs for each median (default: 3)")
    add("--flink-runs", type=int, metavar="N", help="the same for Flink (default: --runs)")
    add("--tine", type=Path, metavar="PATH", help="use this binary instead of building one")
    add("--reuse-peers", action="store_true", help="use a peer's saved timing where there is one")
    add("--peers-only", action="store_true", help="time the peers and save their timings, without Tine")
    add("--chart", type=Path, metavar="SVG", help="where headline draws its chart (default: in the cache folder)")
    options = parser.parse_args(namespace=Options())
    for given, known in ((options.suites, SUITES), (options.peers or [], PEERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)} (choose from {', '.join(known)})")
    if options.scale <= 0 or options.runs < 1 or (options.flink_runs is not None and options.flink_runs < 1):
        parser.error("--scale, --runs and --flink-runs must be positive")
    if options.tine and not options.tine.is_file():
        parser.error(f"no such binary: {options.tine}")
    return options


def main() -> int:
    options = parse_options()
    binary = None if options.peers_only else (options.tine or tine.build()).resolve()
    report.preamble(options.scale, options.runs, options.flink_runs or options.runs)
    benches = [Bench(suite, options, binary) for suite in options.suites or SUITES]
    for bench in benches:
        with bench.attempt("set-up"):
            SUITES[bench.suite](bench)
    failures = [failure for bench in benches for failure in bench.failures]
    if not failures and not any(bench.cases_run for bench in benches):
        raise BenchError("no case matches these options")
    report.failures(failures)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
