"""Running a shipped example in both of its spellings."""

from collections.abc import Sequence
from pathlib import Path

from tinebench import answers
from tinebench.bench import Bench
from tinebench.measurement import Measurement

SPELLINGS = ("sql", "tine")


def measure(
    bench: Bench, spellings: Sequence[str], source: Path, duckdb_script: str, queries: Sequence[str]
) -> dict[str, Measurement | None]:
    """Times the example named after the suite. Each query must give the same rows as after DuckDB's script."""
    if not bench.tine:
        return {bench.suite: None}
    measurements: dict[str, Measurement | None] = {}
    for spelling in spellings:
        name = f"{bench.suite}.{spelling}"
        with bench.attempt(name):
            measurement = bench.tine.measure(Path("examples", name), "-p", f"input={source}")
            with answers.oracle(duckdb_script) as oracle:
                for query in queries:
                    oracle.check("Tine", query, bench.tine.query(query))
            measurements[name] = bench.record(name, "tine", measurement)
    return measurements
