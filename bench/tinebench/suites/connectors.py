"""Redis, RabbitMQ, S3, webhooks and the PostgreSQL source, each at three sizes.

Where a connector goes both ways, its sink is checked by what its source reads back.
"""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial

from tinebench import growth, process, sql
from tinebench.bench import Bench
from tinebench.cache import remove
from tinebench.engines import cluster, drpc, services, stores
from tinebench.growth import Case, Timing, Trial
from tinebench.inputs import events
from tinebench.suites.wide.operations import KEPT, check_files, sink_script
from tinebench.suites.wide.views import digest

READER = """CREATE SOURCE input (id BIGINT {key}, k TEXT, n BIGINT) WITH ({options});
CREATE MATERIALIZED VIEW answer AS SELECT k, n FROM input;
CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM input;
CREATE DRPC seen AS SELECT n FROM total;
"""


def run(bench: Bench) -> None:
    with ExitStack() as servers:
        # Each starts when a case first needs it.
        redis = cache(lambda: servers.enter_context(stores.redis()))
        rabbitmq = cache(lambda: servers.enter_context(services.rabbitmq()))
        s3 = cache(lambda: servers.enter_context(services.s3()))
        postgres = cache(lambda: servers.enter_context(stores.postgres("--wal_level=logical")))
        cases = {
            **_both_ways("redis", 50_000, lambda name: f"{_redis_options(redis())}, stream = '{name}'"),
            "redis-hashes": Case(50_000, "rows", lambda trial: _redis_hashes(trial, redis())),
            **_both_ways("rabbitmq", 5_000, lambda _: rabbitmq()),
            **_both_ways("s3", 200_000, lambda name: f"{s3()}, format = 'csv', path = 's3://{services.BUCKET}/{name}'"),
            "webhook": Case(1_000, "rows", partial(_webhook, options="")),
            "webhook-batches": Case(50_000, "rows", partial(_webhook, options=", batch_size = 1000")),
            "postgres-snapshot": Case(100_000, "rows", lambda trial: _postgres(trial, postgres(), snapshot=True)),
            "postgres-changes": Case(50_000, "rows", lambda trial: _postgres(trial, postgres(), snapshot=False)),
        }
        growth.run(bench, "Connectors. A source's time includes starting `tine serve`", cases)


def _both_ways(connector: str, rows: int, options: Callable[[str], str]) -> dict[str, Case]:
    """`options` are those for a stream or folder of the given name."""

    def round_trip(trial: Trial) -> dict[str, Timing]:
        own = options(secrets.token_hex(4))
        sink = Timing.of(trial.run(sink_script(trial.size, own)))
        return {"sink": sink, "source": _read(trial, READER.format(key="", options=own))}

    def measure(trial: Trial, way: str) -> Timing:
        # A new server can take many seconds over its first write.
        if trial.label == "tiny":
            round_trip(trial)
        return round_trip(trial)[way]

    return {f"{connector}-{way}": Case(rows, "rows", partial(measure, way=way)) for way in ("sink", "source")}


def _read(trial: Trial, script: str, write: Callable[[], object] | None = None) -> Timing:
    """Until all the rows are visible: from the start, or else from `write`, which is called once Tine is running."""
    remove(trial.tine.state)
    file, began = trial.script(script, "_source"), time.perf_counter()
    with drpc.serve(trial.tine, file) as ports, closing(drpc.Client(ports.http)) as client:
        if write:
            process.run(trial.tine.command("query", "FLUSH", "--topology", file.stem))
            began = time.perf_counter()
            write()
        cluster.until("all rows are read", lambda: json.loads(client.get("/drpc/seen")) == [[trial.size]])
        timing = Timing.since(began)
        trial.check(KEPT.duckdb_script(trial.size), digest())
    return timing


def _redis_options(port: int) -> str:
    return f"connector = 'redis', url = 'redis://{stores.HOST}:{port}'"


def _redis_hashes(trial: Trial, port: int) -> Timing:
    client = ["redis-cli", "-p", str(port)]
    process.run([*client, "FLUSHALL"])
    usage = trial.run(sink_script(trial.size, f"{_redis_options(port)}, primary_key = 'id'"))
    listing = """local rows = {}
        for _, key in ipairs(redis.call('KEYS', 'out:*')) do
            rows[#rows + 1] = table.concat(redis.call('HMGET', key, 'k', 'n'), ',')
        end
        return rows"""
    _check_csv(trial, process.run([*client, "--raw", "EVAL", listing, "0"]).stdout)
    return Timing.of(usage)


def _webhook(trial: Trial, options: str) -> Timing:
    bodies: list[bytes] = []
    with services.webhook(bodies) as url:
        usage = trial.run(sink_script(trial.size, f"connector = 'webhook', url = '{url}'{options}"))
    rows = (row for body in map(json.loads, bodies) for row in (body if isinstance(body, list) else [body]))
    _check_csv(trial, "".join(f"{row['k']},{row['n']}\n" for row in rows))
    return Timing.of(usage)


def _check_csv(trial: Trial, lines: str) -> None:
    check_files(trial, f"read_csv({sql.literal(trial.file(lines))}, header = false, names = [k, n])")


def _postgres(trial: Trial, port: int, *, snapshot: bool) -> Timing:
    """The time of changes includes PostgreSQL's for making them."""
    file = next(events.tables(trial.size)[0].path.iterdir())
    stores.psql(port, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active")
    stores.psql(
        port, "DROP TABLE IF EXISTS input; CREATE TABLE input (id BIGINT PRIMARY KEY, k TEXT, n BIGINT, ts TEXT)"
    )
    fill = partial(stores.psql, port, f"\\copy input FROM {sql.literal(file)} CSV")
    options = f"connector = 'postgres', url = 'postgres://tine@{stores.HOST}:{port}/serving'"
    if snapshot:
        fill()
    return _read(trial, READER.format(key="PRIMARY KEY", options=options), None if snapshot else fill)
