"""One query text for every engine: the macros of `queries/macros.toml`, and quoting."""

import re
import tomllib
from pathlib import Path
from typing import Literal

from tinebench.cache import BENCH

Dialect = Literal["tine", "duckdb", "flink"]

QUERIES = BENCH / "queries"
MACROS: dict[str, dict[str, str]] = tomllib.loads((QUERIES / "macros.toml").read_text())


def expand(query: str, dialect: Dialect) -> str:
    def replace(call: re.Match[str]) -> str:
        spellings = MACROS[call[1]]
        return spellings["all" if "all" in spellings else dialect].format(*call[2].split(", "))

    return re.sub(r"@(\w+)\(([^()]*)\)", replace, query).strip()


def literal(value: str | Path) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def script(*statements: str) -> str:
    return "".join(f"{statement};\n" for statement in statements)
