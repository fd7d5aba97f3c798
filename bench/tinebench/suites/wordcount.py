"""Count Zipf-distributed words. The cases are the two spellings, `sql` and `tine`."""

from pathlib import Path

from tinebench import answers, comparison, example, sql
from tinebench.bench import Bench
from tinebench.comparison import MEMORY, TIME_OF_DUCKDB, Case, Target
from tinebench.engines import flink
from tinebench.inputs import text

WORDS = 50_000_000
SAMPLE_WORDS = 200_000
ANSWER = "SELECT word, n FROM counts"
TARGETS = (Target(TIME_OF_DUCKDB, 1), Target(MEMORY, 250))


def run(bench: Bench) -> None:
    spellings = bench.cases(example.SPELLINGS)
    if not spellings:
        return
    words = bench.scaled(WORDS)
    tines = example.measure(bench, spellings, text.words(words), duckdb_script(words), [ANSWER])
    duckdb = bench.duckdb("wordcount", duckdb_script(words))
    flink_run = bench.flink("wordcount", lambda: _flink_job(words), by_default=False)
    cases = [Case(name, tine, duckdb, flink_run) for name, tine in tines.items()]
    comparison.show(f"Word count, {words:,} words", cases, TARGETS)


def duckdb_script(words: int) -> str:
    lines = (
        f"read_csv({sql.literal(text.words(words))}, columns = {{line: 'TEXT'}}, "
        "header = false, auto_detect = false, quote = '', escape = '')"
    )
    return sql.script(
        "CREATE TABLE counts AS SELECT word, count(*) AS n "
        f"FROM (SELECT unnest(string_split(line, ' ')) AS word FROM {lines}) GROUP BY word"
    )


def _flink_script(words: int) -> str:
    return sql.script(
        "CREATE TABLE lines (line STRING) "
        f"WITH ('connector' = 'filesystem', 'path' = {sql.literal(text.words_in_two_files(words))}, 'format' = 'raw')",
        "SELECT word, count(*) AS n FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS t(word) GROUP BY word",
    )


def _flink_job(words: int) -> flink.Job:
    def check(rows: Path) -> None:
        with answers.oracle(duckdb_script(SAMPLE_WORDS)) as oracle:
            oracle.check("Flink", ANSWER, rows)

    return flink.Job(_flink_script(words), _flink_script(0), _flink_script(SAMPLE_WORDS), check)
