"""Serving, beside Redis and PostgreSQL: `reads` by key, one-row `writes`, and `latency` under ingestion."""

import os
import secrets
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tinebench import cache, process, report
from tinebench.bench import Bench
from tinebench.engines import drpc, stores

KEYS = 1_000_000
CONNECTIONS = 64
SECONDS = 4
EVENTS_PER_SECOND = 10_000
# Enough that no event waits for a connection before the target's 25 ms are up.
EVENT_CONNECTIONS = 256
BULK_ROWS = 10_000
P99_SECONDS_MAX = 0.025

TABLES = "CREATE TABLE kv (k INT PRIMARY KEY, v BIGINT); CREATE TABLE written (k INT PRIMARY KEY, v BIGINT);"
FILL = "INSERT INTO kv SELECT k, k * 7::BIGINT FROM generate_series(0, {last}) AS t(k);"
SCRIPT = """
CREATE DRPC get(k INT) AS SELECT v FROM kv WHERE k = $k;
CREATE SOURCE hits (page INT, bytes INT) WITH (connector = 'http');
CREATE MATERIALIZED VIEW pages AS SELECT page, count(*) AS hits, sum(bytes) AS bytes FROM hits GROUP BY page;
CREATE DRPC page(k INT) AS SELECT hits FROM pages WHERE page = $k;
"""
SELECT = "pg-select:SELECT v FROM kv WHERE k = $1"
INSERT = "pg-write:INSERT INTO written VALUES ($1, $2)"
UPSERT = f"{INSERT} ON CONFLICT (k) DO UPDATE SET v = excluded.v"


@dataclass(frozen=True)
class Load:
    rate: float
    median_seconds: float
    p99_seconds: float

    def cells(self) -> list[str]:
        return [f"{self.rate:,.0f}", report.milliseconds(self.median_seconds), report.milliseconds(self.p99_seconds)]


@dataclass(frozen=True)
class Client:
    program: Path
    keys: int
    runs: int

    def once(self, work: str, port: int, connections: int = CONNECTIONS, rate: int = 0) -> Load:
        numbers = (port, connections, SECONDS, self.keys, rate)
        return Load(*map(float, process.run([self.program, work, *map(str, numbers)]).stdout.split()))

    def in_turns(self, works: dict[str, tuple[str, int]]) -> dict[str, Load]:
        """Taking turns spreads any drift of the machine over all of them."""
        rounds = [{name: self.once(*work) for name, work in works.items()} for _ in range(self.runs)]
        return {name: _median([own[name] for own in rounds]) for name in works}


def _median(loads: list[Load]) -> Load:
    return Load(*(statistics.median(vars(load)[field] for load in loads) for field in vars(loads[0])))


def run(bench: Bench) -> None:
    cases = bench.cases(["reads", "writes", "latency"])
    if not bench.tine or not cases:
        return
    client = Client(cache.built("load") / "load", bench.scaled(KEYS), bench.options.runs)
    fill = TABLES + FILL.format(last=client.keys - 1)
    os.environ["TINE_TOKEN"] = secrets.token_hex()
    cache.remove(bench.tine.state)
    with ExitStack() as servers:
        tine = servers.enter_context(drpc.serve(bench.tine, bench.script("serving", fill + SCRIPT)))
        postgres, redis = servers.enter_context(stores.postgres()), servers.enter_context(stores.redis())
        stores.psql(postgres, fill)
        stores.psql(postgres, "VACUUM ANALYZE")
        each_key = f"for k = 0, {client.keys - 1} do redis.call('SET', k, k * 7) end"
        process.run(["redis-cli", "-p", str(redis), "EVAL", each_key, "0"])
        if "reads" in cases:
            works = {
                "Tine, DRPC over HTTP": ("http-get", tine.http),
                "Tine, prepared SELECT": (SELECT, tine.postgres),
                "Redis, GET": ("redis-get", redis),
                "PostgreSQL, prepared SELECT": (SELECT, postgres),
            }
            _compare(f"Key look-ups among {client.keys:,}", client.in_turns(works), [(0, 2, 1), (0, 3, 2), (1, 3, 1)])
        if "writes" in cases:
            works = {"Tine, INSERT": (INSERT, tine.postgres), "PostgreSQL, upsert": (UPSERT, postgres)}
            _compare("Durable one-row writes", client.in_turns(works), [(0, 1, 2)])
        if "latency" in cases:
            _latency(client, tine.http)


def _compare(title: str, loads: dict[str, Load], targets: list[tuple[int, int, int]]) -> None:
    """Each target is Tine's row, a peer's row, and the least ratio of their rates."""
    header = ["Server", "A second", "Median ms", "p99 ms"]
    report.table(f"{title}, on {CONNECTIONS} connections", header, [[name, *it.cells()] for name, it in loads.items()])
    names = list(loads)
    for own, peer, least in targets:
        ratio = loads[names[own]].rate / loads[names[peer]].rate
        verdict = report.verdict(ratio >= least)
        report.paragraph(f"{names[own]} against {names[peer]}: {report.times(ratio)}. At least {least}x: {verdict}.")


def _latency(client: Client, port: int) -> None:
    paced = _median(
        [client.once("http-ingest:1", port, EVENT_CONNECTIONS, EVENTS_PER_SECOND) for _ in range(client.runs)]
    )
    bulk, calls = [], []
    with ThreadPoolExecutor() as threads:
        for _ in range(client.runs):
            ingesting = threads.submit(client.once, f"http-ingest:{BULK_ROWS}", port, 4)
            calls.append(client.once("http-get", port, CONNECTIONS, EVENTS_PER_SECOND))
            bulk.append(ingesting.result())
    rows = [
        ["One event a request, until durable and visible", *paced.cells()],
        [f"Requests of {BULK_ROWS:,} events, at full speed", *_median(bulk).cells()],
        ["DRPC look-ups during those", *_median(calls).cells()],
    ]
    report.table("Latency under ingestion", ["Work", "A second", "Median ms", "p99 ms"], rows)
    met = paced.p99_seconds <= P99_SECONDS_MAX and paced.rate >= 0.99 * EVENTS_PER_SECOND
    report.paragraph(
        f"p99 within {P99_SECONDS_MAX * 1000:g} ms at {EVENTS_PER_SECOND:,} a second: {report.verdict(met)}."
    )
