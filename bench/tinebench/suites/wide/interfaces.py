"""Word count through each interface: putting the text in, reading all the counts out, or calling for one at a time."""

import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from json import loads
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from tinebench import answers, cache, process, sql
from tinebench.engines import cluster, drpc
from tinebench.engines.stores import HOST, PATIENCE_SECONDS
from tinebench.growth import Case, Timing, Trial
from tinebench.inputs import text
from tinebench.inputs.wordcount import ANSWER, VIEW, duckdb_table, tine_view
from tinebench.process import BenchError

BODY_BYTES = 4_000_000
CALLED_WORDS = 1_000_000
PUSHED = sql.script("CREATE SOURCE lines (line TEXT) WITH (connector = 'http')", VIEW)
FUNCTION = sql.script("CREATE DRPC occurrences AS SELECT n FROM counts WHERE word = $args")


def _example(trial: Trial, spelling: str) -> Timing:
    usage = trial.tine.run_afresh(Path("examples", f"wordcount.{spelling}"), "-p", f"input={text.words(trial.size)}")
    trial.check(duckdb_table(trial.size), ANSWER)
    return Timing.of(usage, trial.duckdb_seconds(duckdb_table(trial.size)))


def _rust(trial: Trial) -> Timing:
    cache.remove(trial.tine.state)
    usage = process.run([trial.tine.example("trident_word_count"), text.words(trial.size), "1", trial.tine.state])
    totals = trial.file(f"words,distinct\n{','.join(usage.stdout.split()[1:])}\n")
    _check(trial, totals, "SELECT sum(n), count(*) FROM counts")
    return Timing.of(usage)


def _check(trial: Trial, rows: Path, query: str = ANSWER) -> None:
    with answers.oracle(duckdb_table(trial.size)) as oracle:
        oracle.check("Tine", query, rows)


@contextmanager
def _served(trial: Trial, script: str) -> Iterator[drpc.Ports]:
    """Its files have been read by the time that it is given."""
    os.environ["TINE_TOKEN"] = os.environ["PGPASSWORD"] = secrets.token_hex()
    cache.remove(trial.tine.state)
    with drpc.serve(trial.tine, trial.bench.script("served", script)) as ports:
        _post(ports, "sql", b"FLUSH")
        yield ports


def _post(ports: drpc.Ports, path: str, body: bytes) -> bytes:
    headers = {"Authorization": f"Bearer {os.environ['TINE_TOKEN']}", "Content-Type": "text/plain"}
    request = Request(f"http://{HOST}:{ports.http}/{path}?topology=served", body, headers)
    with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
        return bytes(response.read())


def _psql(ports: drpc.Ports, command: str) -> str:
    url = f"postgres://tine@{HOST}:{ports.postgres}/served"
    return process.run(["psql", "--no-psqlrc", "--csv", url, "--command", command]).stdout


def _http_ingest(trial: Trial) -> Timing:
    with text.words(trial.size).open("rb") as file:
        bodies = [b"".join(lines) for lines in iter(partial(file.readlines, BODY_BYTES), [])]
    with _served(trial, PUSHED) as ports:
        began = time.perf_counter()
        for body in bodies:
            _post(ports, "ingest/lines", body)
        timing = Timing.since(began)
        _check(trial, trial.tine.query(ANSWER))
    return timing


def _http_sql(trial: Trial) -> Timing:
    with _served(trial, tine_view(trial.size)) as ports:
        began = time.perf_counter()
        reply = _post(ports, "sql", ANSWER.encode())
        timing = Timing.since(began)
    _check(trial, trial.file("word,n\n" + "".join(f"{word},{n}\n" for word, n in loads(reply)["results"][0]["rows"])))
    return timing


def _postgres_copy(trial: Trial) -> Timing:
    command = f"\\copy lines FROM {sql.literal(text.words(trial.size))}"
    with _served(trial, PUSHED) as ports:
        began = time.perf_counter()
        _psql(ports, command)
        timing = Timing.since(began)
        _check(trial, trial.tine.query(ANSWER))
    return timing


def _postgres_select(trial: Trial) -> Timing:
    with _served(trial, tine_view(trial.size)) as ports:
        began = time.perf_counter()
        rows = _psql(ports, ANSWER)
        timing = Timing.since(began)
    _check(trial, trial.file(rows))
    return timing


def _calls(trial: Trial, *, thrift: bool) -> Timing:
    words = text.words(CALLED_WORDS).read_text().split()
    counts, asked = Counter(words), words[: trial.size]
    with (
        _served(trial, tine_view(CALLED_WORDS) + FUNCTION) as ports,
        closing(drpc.ThriftClient(ports.thrift)) as framed,
        closing(drpc.Client(ports.http)) as http,
    ):
        began = time.perf_counter()
        replies = [framed.execute("occurrences", it) if thrift else http.get(f"/drpc/occurrences/{it}") for it in asked]
        timing = Timing.since(began)
    if list(map(loads, replies)) != [[[counts[word]]] for word in asked]:
        raise BenchError("a call gave a wrong count")
    return timing


def _cluster(trial: Trial) -> Timing:
    script = trial.script(tine_view(trial.size))
    with cluster.running(trial.tine.binary, nodes=2, workers=2) as workers:
        began = time.perf_counter()
        workers.submit(script)
        timing = Timing.since(began)
        _check(trial, workers.query(ANSWER))
    return timing


_WORD_COUNTS: dict[str, Callable[[Trial], Timing]] = {
    "script": partial(_example, spelling="sql"),
    "pipeline": partial(_example, spelling="tine"),
    "rust": _rust,
    "http-ingest": _http_ingest,
    "http-sql": _http_sql,
    "postgres-copy": _postgres_copy,
    "postgres-select": _postgres_select,
    "cluster": _cluster,
}
CASES = {
    **{name: Case(2_000_000, "words", measure) for name, measure in _WORD_COUNTS.items()},
    "http-drpc": Case(1_000, "calls", partial(_calls, thrift=False)),
    "thrift-drpc": Case(1_000, "calls", partial(_calls, thrift=True)),
}
