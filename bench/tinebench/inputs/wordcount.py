"""Word count, in each engine's dialect."""

from tinebench import sql
from tinebench.inputs import text

WORDS = 50_000_000
VIEW = (
    "CREATE MATERIALIZED VIEW counts AS "
    "SELECT word, count(*) AS n FROM lines, unnest(split(line)) AS t(word) GROUP BY word"
)
ANSWER = "SELECT word, n FROM counts"


def tine_view(words: int) -> str:
    """Unlike the example, it ends in no query."""
    source = f"connector = 'file', path = {sql.literal(text.words(words))}, format = 'text'"
    return sql.script(f"CREATE SOURCE lines (line TEXT) WITH ({source})", VIEW)


def duckdb_table(words: int) -> str:
    lines = (
        f"read_csv({sql.literal(text.words(words))}, columns = {{line: 'TEXT'}}, "
        "header = false, auto_detect = false, quote = '', escape = '')"
    )
    return sql.script(
        "CREATE TABLE counts AS SELECT word, count(*) AS n "
        f"FROM (SELECT unnest(string_split(line, ' ')) AS word FROM {lines}) GROUP BY word"
    )


def flink_query(words: int) -> str:
    return sql.script(
        "CREATE TABLE lines (line STRING) "
        f"WITH ('connector' = 'filesystem', 'path' = {sql.literal(text.words_in_two_files(words))}, 'format' = 'raw')",
        "SELECT word, count(*) AS n FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS t(word) GROUP BY word",
    )
