"""Nexmark's bids, as JSON from a Kafka topic into an aggregate, beside Flink and bare consumers on the same broker."""

import statistics
from pathlib import Path

from tinebench import answers, report, sql
from tinebench.bench import Bench
from tinebench.engines import broker, flink, maven
from tinebench.inputs import nexmark

# Of which 92% are bids.
EVENTS = 3_000_000
SAMPLE_EVENTS = 200_000
FLINK_CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"
TIMES_FLINK = 3
SHARE_OF_BARE = 0.8

COLUMNS = "auction BIGINT, bidder BIGINT, price BIGINT, channel VARCHAR, url VARCHAR, date_time TIMESTAMP(3)"
QUERY = "SELECT auction, count(*) AS bids, max(price) AS highest FROM bid GROUP BY auction"
ANSWER = "SELECT * FROM answer"


def _source(kind: str, address: str, topic: str) -> str:
    """Both engines take the same options."""
    options = {
        "connector": "kafka",
        "properties.bootstrap.servers": address,
        "topic": topic,
        "format": "json",
        "scan.startup.mode": "earliest-offset",
        "scan.bounded.mode": "latest-offset",
    }
    listed = ", ".join(f"{sql.literal(key)} = {sql.literal(value)}" for key, value in options.items())
    return f"CREATE {kind} bid ({COLUMNS}) WITH ({listed})"


def _files(events: int) -> list[Path]:
    return sorted((nexmark.made(events) / "bid").iterdir())


def _check(engine: str, events: int, rows: Path) -> None:
    bids = f"CREATE VIEW bid AS FROM read_json({sql.literal(nexmark.made(events) / 'bid' / '*')})"
    with answers.oracle(sql.script(bids)) as oracle:
        oracle.check(engine, QUERY, rows)


def _flink_job(address: str) -> flink.Job:
    broker.load(address, "empty", [])
    broker.load(address, "sample", _files(SAMPLE_EVENTS))
    full, empty, sample = (sql.script(_source("TABLE", address, topic), QUERY) for topic in ("bid", "empty", "sample"))
    jars = [maven.jar(FLINK_CONNECTOR)]
    return flink.Job(full, empty, sample, lambda rows: _check("Flink", SAMPLE_EVENTS, rows), jars=jars)


def run(bench: Bench) -> None:
    if not bench.cases(["json"]) or not bench.tine:
        return
    events = bench.scaled(EVENTS)
    count = sum(file.read_bytes().count(b"\n") for file in _files(events))
    with broker.running() as address:
        broker.load(address, "bid", _files(events))
        # These go first, and so warm the broker up.
        bare = {
            name: statistics.median(read(address, "bid", count) for _ in range(bench.options.runs))
            for name, read in (("kcat", broker.kcat_seconds), ("Kafka's Java consumer", broker.java_seconds))
        }
        script = sql.script(_source("SOURCE", address, "bid"), f"CREATE MATERIALIZED VIEW answer AS {QUERY}")
        tine = bench.record("json", "tine", bench.tine.measure(bench.script("json", script)))
        _check("Tine", events, bench.tine.query(ANSWER))
        peer = bench.flink("json", lambda: _flink_job(address))

    times = {"Tine": (tine.seconds, tine.peak_bytes)} | {f"{name}, bare": (it, None) for name, it in bare.items()}
    goals = {f"{SHARE_OF_BARE:.0%} of the best bare consumer's rate": min(bare.values()) / SHARE_OF_BARE}
    # Flink's time less its start-up can fall to zero on a tiny input.
    if peer and peer.seconds > 0:
        times["Flink"] = (peer.seconds, peer.peak_bytes)
        goals[f"{TIMES_FLINK}x Flink's rate"] = peer.seconds / TIMES_FLINK
    rows = [
        [name, report.seconds(seconds), f"{count / seconds:,.0f}", report.megabytes(peak_bytes)]
        for name, (seconds, peak_bytes) in times.items()
    ]
    report.table(f"Kafka JSON into an aggregate, {count:,} messages", ["Reader", "s", "A second", "MB"], rows)
    goal, seconds = max(goals.items(), key=lambda item: item[1])
    report.paragraph(f"The lower target is {goal}, {count / seconds:,.0f}: {report.verdict(tine.seconds <= seconds)}.")
