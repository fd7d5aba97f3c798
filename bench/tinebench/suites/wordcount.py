"""The word count example against DuckDB. The cases are the two spellings, `sql` and `tine`."""

from tinebench import comparison, example
from tinebench.bench import Bench
from tinebench.comparison import MEMORY, TIME_OF_DUCKDB, Case, Target
from tinebench.inputs import text, wordcount

TARGETS = (Target(TIME_OF_DUCKDB, 1), Target(MEMORY, 250))


def run(bench: Bench) -> None:
    spellings = bench.cases(example.SPELLINGS)
    if not spellings:
        return
    words = bench.scaled(wordcount.WORDS)
    batch = wordcount.duckdb_table(words)
    tines = example.measure(bench, spellings, text.words(words), batch, [wordcount.ANSWER])
    duckdb = bench.duckdb("wordcount", batch)
    cases = [Case(name, tine, duckdb) for name, tine in tines.items()]
    comparison.show(f"Word count, {words:,} words", cases, TARGETS)
