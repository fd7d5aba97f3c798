"""TPC-H's data, schema and queries, all exported from DuckDB's tpch extension."""

import json
from pathlib import Path

from tinebench import cache, sql
from tinebench.engines import duck
from tinebench.tables import Table

QUERY_NAMES = [f"q{number}" for number in range(1, 23)]


def _export(scale_factor: float, folder: Path) -> None:
    packages = cache.packages("tpch")
    script = folder / "export.sql"
    script.write_text(
        sql.script(
            f"LOAD {sql.literal(next(packages.rglob('tpch.duckdb_extension')))}",
            "SET preserve_insertion_order = true",
            f"CALL dbgen(sf = {scale_factor})",
            f"EXPORT DATABASE {sql.literal(folder)} (FORMAT csv, HEADER false)",
            f"COPY (FROM tpch_queries()) TO {sql.literal(folder / 'queries.json')} (ARRAY)",
            "COPY (SELECT table_name, list([column_name, data_type] ORDER BY ordinal_position) AS columns "
            f"FROM information_schema.columns GROUP BY table_name) TO {sql.literal(folder / 'tables.json')} (ARRAY)",
        )
    )
    duck.run(script, packages)


def load(scale_factor: float) -> tuple[list[Table], dict[str, str]]:
    """The tables, and the queries by name."""
    folder = cache.made_once(f"inputs/tpch-{scale_factor:g}", lambda folder: _export(scale_factor, folder))
    tables = [
        Table(table["table_name"], dict(table["columns"]), folder / f"{table['table_name']}.csv", "csv")
        for table in json.loads((folder / "tables.json").read_text())
    ]
    queries = json.loads((folder / "queries.json").read_text())
    return tables, {f"q{query['query_nr']}": query["query"].strip().removesuffix(";") for query in queries}
