"""The PostgreSQL sink beside COPY of the same CSV file into the same table."""

from collections.abc import Callable
from pathlib import Path

from tinebench import process, report
from tinebench.bench import Bench
from tinebench.engines import stores
from tinebench.engines.tine import Tine
from tinebench.measurement import Measurement
from tinebench.process import BenchError

ROWS = 500_000
RATIO_MIN = 0.5
COLUMNS = "id BIGINT {key}, page TEXT, hits INT, score DOUBLE PRECISION, seen TIMESTAMP"
GENERATE = """SELECT id, '/page/' || md5(id::text) AS page, id % 1000 AS hits, id / 8::float8 AS score,
    timestamp '2024-01-01' + id * interval '1 second' AS seen FROM generate_series(1, {rows}) AS id"""
DIGEST = "SELECT count(*), sum(hashtext(target::text)) FROM target"
SCRIPT = """
CREATE SOURCE input ({columns}) WITH (connector = 'file', path = '{file}');
CREATE SINK target FROM input WITH (connector = 'postgres', url = 'postgres://tine@{host}:{port}/serving');
"""
# COPY cannot replace a row, so for `overwrites` it goes through a temporary table, as it would by hand.
OVERWRITE = """CREATE TEMP TABLE stage (LIKE target); COPY stage FROM STDIN CSV HEADER;
    INSERT INTO target SELECT * FROM stage ON CONFLICT (id) DO UPDATE
    SET page = excluded.page, hits = excluded.hits, score = excluded.score, seen = excluded.seen"""
# Each case's key, what the table holds beforehand, and the peer's statements.
CASES = {
    "appends": ("", "", "COPY target FROM STDIN CSV HEADER"),
    "upserts": ("PRIMARY KEY", "", "COPY target FROM STDIN CSV HEADER"),
    "overwrites": ("PRIMARY KEY", "INSERT INTO target (id) SELECT generate_series(1, {rows})", OVERWRITE),
}


def run(bench: Bench) -> None:
    cases = bench.cases(CASES)
    if not bench.tine or not cases:
        return
    count, file, rows = bench.scaled(ROWS), bench.folder / "input.csv", []
    with stores.postgres() as port:
        file.write_text(stores.psql(port, f"COPY ({GENERATE.format(rows=count)}) TO STDOUT CSV HEADER") + "\n")
        for case in cases:
            with bench.attempt(case):
                own, peer = (count / it.seconds for it in _measure(bench, bench.tine, case, port, file))
                verdict = report.verdict(own / peer >= RATIO_MIN)
                rows.append([case, f"{own:,.0f}", f"{peer:,.0f}", report.times(own / peer), verdict])
    header = ["Case", "Tine, rows a second", "COPY", "Ratio", f"At least {RATIO_MIN}x"]
    report.table(f"{count:,} rows into PostgreSQL", header, rows)


def _measure(bench: Bench, tine: Tine, case: str, port: int, file: Path) -> list[Measurement]:
    """They take turns, each on a new table, and must leave the same rows."""
    key, before, statements = CASES[case]
    columns = COLUMNS.format(key=key)
    script = bench.script(case, SCRIPT.format(columns=columns, file=file, host=stores.HOST, port=port))
    psql = ["psql", "--no-psqlrc", f"postgres://tine@{stores.HOST}:{port}/serving", "--command", statements]
    loaders: dict[str, Callable[[], process.Usage]] = {
        "tine": lambda: tine.run_afresh(script),
        "copy": lambda: process.run(["sh", "-c", 'exec "$@" < "$0"', file, *psql]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in loaders}
    digests = set()
    for turn in range(bench.options.runs):
        for name, load in loaders.items():
            fill = before.format(rows=bench.scaled(ROWS))
            stores.psql(port, f"DROP TABLE IF EXISTS target; CREATE TABLE target ({columns}); {fill}")
            seconds[name].append(load().seconds)
            if turn == 0:
                digests.add(stores.psql(port, DIGEST))
    if len(digests) > 1:
        raise BenchError(f"the tables differ: {digests}")
    return [bench.record(case, name, Measurement(samples)) for name, samples in seconds.items()]
