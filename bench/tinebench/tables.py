"""Input files as tables, declared in each engine's dialect."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tinebench.sql import Dialect, literal

PROCESSING_TIME = "arrival"


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, str]
    path: Path
    format: Literal["json", "csv"]
    event_time: str | None = None
    is_lookup: bool = False


def declare(tables: Iterable[Table], query: str, dialect: Dialect) -> list[str]:
    """Declares only what the query, with its macros unexpanded, names. An engine might read the rest too."""
    # `auction` is both a table and a column, so only its place can tell which is meant.
    tables = list(tables)
    columns = {column for table in tables for column in table.columns}
    code = re.sub(r"--.*", "", query)
    words = set(re.findall(r"\w+", code))
    named = (words - columns) | set(re.findall(r"(?:FROM|JOIN) (?:@\w+\()?(\w+)", code))
    declare_one = {"tine": _tine, "flink": _flink, "duckdb": _duckdb}[dialect]
    return [declare_one(table, PROCESSING_TIME in words) for table in tables if table.name in named]


def _column_list(table: Table, types: Mapping[str, str], processing_time: bool) -> str:
    items = [f"{name} {types.get(kind, kind)}" for name, kind in table.columns.items()]
    if table.event_time:
        if processing_time:
            items.append(f"{PROCESSING_TIME} AS proctime()")
        items.append(f"WATERMARK FOR {table.event_time} AS {table.event_time} - INTERVAL '4' SECOND")
    return "(\n  " + ",\n  ".join(items) + "\n)"


def _tine(table: Table, processing_time: bool) -> str:
    header = ", header = false" if table.format == "csv" else ""
    return (
        f"CREATE {'TABLE' if table.is_lookup else 'SOURCE'} {table.name} {_column_list(table, {}, processing_time)} "
        f"WITH (connector = 'file', path = {literal(table.path)}, format = '{table.format}'{header})"
    )


def _flink(table: Table, processing_time: bool) -> str:
    columns = _column_list(table, {"TEXT": "STRING", "TIMESTAMP": "TIMESTAMP(3)"}, processing_time)
    # Of Flink's two file connectors, only the older serves look-ups.
    connector, path, format_ = (
        ("connector.type", "connector.path", "format.type") if table.is_lookup else ("connector", "path", "format")
    )
    return (
        f"CREATE TABLE {table.name} {columns} "
        f"WITH ('{connector}' = 'filesystem', '{path}' = {literal(table.path)}, '{format_}' = '{table.format}')"
    )


def _duckdb(table: Table, processing_time: bool) -> str:
    columns = ", ".join(f"{name}: '{kind}'" for name, kind in table.columns.items())
    files = literal(table.path / "*" if table.path.is_dir() else table.path)
    layout = "format = 'newline_delimited'" if table.format == "json" else "header = false, auto_detect = false"
    clock = f", localtimestamp AS {PROCESSING_TIME}" if processing_time and table.event_time else ""
    return (
        f"CREATE VIEW {table.name} AS "
        f"SELECT *{clock} FROM read_{table.format}({files}, {layout}, columns = {{{columns}}})"
    )
