"""Keep tf, df and D for many small documents. The cases are the two spellings, `sql` and `tine`."""

from pathlib import Path

from tinebench import comparison, example, sql
from tinebench.bench import Bench
from tinebench.comparison import TIME_OF_DUCKDB, Case, Target
from tinebench.inputs import text

DOCUMENTS = 20_000
ANSWERS = ("SELECT doc, term, tf FROM tf", "SELECT term, df FROM df", "SELECT d FROM d")
TARGETS = (Target(TIME_OF_DUCKDB, 1.5),)


def run(bench: Bench) -> None:
    spellings = bench.cases(example.SPELLINGS)
    if not spellings:
        return
    documents = bench.scaled(DOCUMENTS)
    folder = text.documents(documents)
    tines = example.measure(bench, spellings, folder, _duckdb_script(folder), ANSWERS)
    duckdb = bench.duckdb("tfidf", _duckdb_script(folder))
    cases = [Case(name, tine, duckdb) for name, tine in tines.items()]
    comparison.show(f"TF-IDF, {documents:,} documents", cases, TARGETS)


def _duckdb_script(folder: Path) -> str:
    # The documents have no punctuation, so DuckDB may split at spaces instead of running a regular expression.
    terms = (
        "SELECT parse_filename(filename) AS doc, "
        "unnest(string_split(replace(lower(content), chr(10), ' '), ' ')) AS term "
        f"FROM read_text({sql.literal(folder / '*')})"
    )
    return sql.script(
        f"CREATE TABLE tf AS SELECT doc, term, count(*) AS tf FROM ({terms}) WHERE term <> '' GROUP BY doc, term",
        "CREATE TABLE df AS SELECT term, count(*) AS df FROM tf GROUP BY term",
        "CREATE TABLE d AS SELECT count(DISTINCT doc) AS d FROM tf",
    )
