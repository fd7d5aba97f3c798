"""State ten times `--memory`, against Flink on RocksDB with the same memory; and the first answer after a kill."""

import shlex
import subprocess
import time
from dataclasses import replace

from tinebench import answers, cache, process, report, sql
from tinebench.bench import Bench
from tinebench.engines import flink
from tinebench.engines.tine import Tine
from tinebench.inputs import nexmark, text
from tinebench.workloads import EVENTS, WORKLOADS

KEYS = 50_000_000
SAMPLE_KEYS = 200_000
# A tenth of each case's state, or a little less.
MEMORY_MIB = {"q18": 40, "q20": 128, "keys": 96}
COUNT = "SELECT line, count(*) AS n FROM keys GROUP BY line"
SUMMARY = "SELECT n, count(*), max(line) FROM answer GROUP BY n"

# With so little memory RocksDB can take very long, so Flink is stopped past this many times Tine's time.
FLINK_TIMES_MAX = 10
FLINK_START_UP_SECONDS_MAX = 5

RESTART_STATE_BYTES = 5_000 * report.MB
RESTART_VIEWS = 5


def run(bench: Bench) -> None:
    if not bench.tine:
        return
    rows = []
    for name in bench.cases(MEMORY_MIB):
        with bench.attempt(name):
            rows.append(_row(bench, bench.tine, name))
    if rows:
        header = ["Case", "--memory MB", "Live state MB", "Peak MB", "Within 1.5x + 100", "Peak disk MB"]
        header += ["Within 3x + 500", "Tine s", "Flink s", "Flink MB", "Flink's time / Tine's", "At least 2x"]
        report.table("State that outgrows memory", header, rows)
    if bench.cases(["restart"]):
        with bench.attempt("restart"):
            _show_restart(bench, bench.tine)


def _row(bench: Bench, tine: Tine, name: str) -> list[str]:
    memory = f"{MEMORY_MIB[name]}m"
    script, job = _count(bench.scaled(KEYS)) if name == "keys" else _nexmark(name, bench.scaled(EVENTS))
    ours = bench.record(name, "tine", tine.measure_with_peak_disk(bench.script(name, script), "--memory", memory))
    live_bytes = int(tine.query("SELECT sum(bytes) FROM tine_state").read_text().split()[-1])
    if name == "keys":
        with answers.oracle(_duckdb_count(bench.scaled(KEYS))) as oracle:
            oracle.check("Tine", SUMMARY, tine.query(SUMMARY))
    rocksdb = {"state.backend.type": "rocksdb", "taskmanager.memory.managed.size": memory}
    patience = int(FLINK_TIMES_MAX * ours.seconds) + FLINK_START_UP_SECONDS_MAX
    theirs = bench.flink(name, lambda: replace(job, settings=rocksdb, patience_seconds=patience))
    limit_bytes, peak_bytes, disk_bytes = MEMORY_MIB[name] << 20, ours.peak_bytes or 0, ours.state_bytes or 0
    cells = [name, *map(report.megabytes, (limit_bytes, live_bytes, peak_bytes))]
    cells += [report.verdict(peak_bytes <= 1.5 * limit_bytes + 100 * report.MB), report.megabytes(disk_bytes)]
    cells += [report.verdict(disk_bytes <= 3 * live_bytes + 500 * report.MB), report.seconds(ours.seconds)]
    if not theirs:
        return cells + [report.ABSENT] * 4
    speed = min(theirs.seconds / ours.seconds, FLINK_TIMES_MAX)
    over = "over " if speed == FLINK_TIMES_MAX else ""
    cells.append(over + report.seconds(speed * ours.seconds) + ("\\*" if theirs.reused else ""))
    return [*cells, report.megabytes(theirs.peak_bytes), over + report.times(speed), report.verdict(speed >= 2)]


def _nexmark(name: str, events: int) -> tuple[str, flink.Job]:
    return nexmark.tine_blackhole(name, events), WORKLOADS[name].flink_job(events)


def _count(keys: int) -> tuple[str, flink.Job]:
    def flink_script(count: int) -> str:
        path = sql.literal(text.random_keys(count))
        options = f"'connector' = 'filesystem', 'path' = {path}, 'format' = 'raw'"
        return sql.script(f"CREATE TABLE keys (line STRING) WITH ({options})", COUNT)

    options = f"connector = 'file', path = {sql.literal(text.random_keys(keys))}, format = 'text'"
    ours = sql.script(f"CREATE SOURCE keys (line TEXT) WITH ({options})", f"CREATE MATERIALIZED VIEW answer AS {COUNT}")
    return ours, flink.Job(flink_script(keys), flink_script(0), flink_script(SAMPLE_KEYS), None)


def _duckdb_count(keys: int) -> str:
    lines = f"read_csv({sql.literal(text.random_keys(keys) / '*')}, columns = {{line: 'TEXT'}}, header = false)"
    return sql.script(f"CREATE VIEW keys AS SELECT * FROM {lines}", f"CREATE VIEW answer AS {COUNT}")


def _show_restart(bench: Bench, tine: Tine) -> None:
    copies = (f"CREATE MATERIALIZED VIEW copy_{n} AS SELECT *, {n} AS copy FROM bid" for n in range(RESTART_VIEWS))
    function = "CREATE DRPC bids(auction BIGINT) AS SELECT count(*) FROM answer WHERE auction = $auction"
    script = bench.script("restart", nexmark.tine_view("q0", bench.scaled(EVENTS)) + sql.script(*copies, function))
    cache.remove(tine.state)
    with subprocess.Popen(tine.command("run", script)) as running:
        while cache.disk_bytes(tine.state) < bench.scaled(RESTART_STATE_BYTES) * 1.1:
            if running.poll() is not None:
                raise process.BenchError("the run ended before its state was large enough to kill it")
            time.sleep(0.05)
        running.kill()
    first = process.run(tine.command("call", "bids", "1000", "--format", "csv"))
    if int(first.stdout.split()[-1]) == 0:
        raise process.BenchError("the first auction has no bids after the restart")
    folder = shlex.quote(str(tine.state))
    cat = process.run(["sh", "-c", f"find {folder} -type f -exec cat {{}} + > /dev/null"])
    cells = [report.megabytes(cache.disk_bytes(tine.state)), report.seconds(first.seconds), report.seconds(cat.seconds)]
    row = [*cells, report.times(first.seconds / cat.seconds), report.verdict(first.seconds <= 3 * cat.seconds)]
    report.table("The first answer after a kill", ["State MB", "tine call s", "cat s", "Ratio", "Within 3x"], [row])
