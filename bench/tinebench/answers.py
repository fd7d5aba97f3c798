"""Checking an engine's rows against DuckDB's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from tinebench.cache import CACHE
from tinebench.process import BenchError
from tinebench.sql import literal

# Engines add floats in different orders, and round a decimal quotient at different places.
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-6
ROWS_SHOWN = 3


class Oracle:
    """A DuckDB database that holds the right answers."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database

    def check(self, engine: str, query: str, csv: Path) -> None:
        """Requires that a CSV file with a header hold the query's rows, in any order. Columns match by position."""
        expected = self._database.sql(query)
        types = {f"c{index}": str(kind) for index, kind in enumerate(expected.types)}
        floats = [column for column, kind in types.items() if kind in ("DOUBLE", "FLOAT")]
        exact = [column for column in types if column not in floats]
        # CSV cannot be relied on to tell empty text from NULL.
        fields = ", ".join(f"nullif({c}, '') AS {c}" if kind == "VARCHAR" else c for c, kind in types.items())
        sources = {
            "wanted": f"({query}) AS t({', '.join(types)})",
            "given": f"read_csv({literal(csv)}, header = true, auto_detect = false, columns = {types})",
        }
        for name, source in sources.items():
            self._database.execute(
                f"CREATE OR REPLACE TABLE {name} AS SELECT row_number() OVER (ORDER BY {', '.join(exact + floats)}) "
                f"AS place, * FROM (SELECT {fields} FROM {source})"
            )
        same = [f"w.{c} IS NOT DISTINCT FROM g.{c}" for c in ["place", *exact]] + [
            f"coalesce(abs(w.{c} - g.{c}) <= {ABSOLUTE_TOLERANCE} + {RELATIVE_TOLERANCE} * abs(w.{c}), "
            f"w.{c} IS NULL AND g.{c} IS NULL)"
            for c in floats
        ]
        differences = self._database.sql(
            f"SELECT w::TEXT, g::TEXT FROM wanted AS w FULL JOIN given AS g ON w.place = g.place "
            f"WHERE NOT ({' AND '.join(same)}) ORDER BY coalesce(w.place, g.place) LIMIT {ROWS_SHOWN}"
        ).fetchall()
        if differences:
            [(wanted, given)] = self._database.sql(
                "SELECT (SELECT count(*) FROM wanted), (SELECT count(*) FROM given)"
            ).fetchall()
            rows = "".join(f"\n  DuckDB: {right}\n  {engine}: {wrong}" for right, wrong in differences)
            raise BenchError(f"{engine}'s {given} rows, in {csv}, differ from DuckDB's {wanted}:{rows}")


@contextmanager
def oracle(script: str) -> Iterator[Oracle]:
    """Runs the script, untimed. Leave the block before timing anything, so that its memory is given back."""
    try:
        with duckdb.connect(config={"temp_directory": str(CACHE / "spill")}) as database:
            database.execute(f"SET enable_progress_bar = false; {script}")
            yield Oracle(database)
    except duckdb.Error as error:
        raise BenchError(f"cannot compare the answers: {error}") from error
