"""The 22 TPC-H queries, as views over CSV files."""

from tinebench import answers, comparison, sql
from tinebench.bench import Bench
from tinebench.comparison import Case
from tinebench.inputs import tpch
from tinebench.tables import declare

SCALE_FACTOR = 0.1
ANSWER = "SELECT * FROM answer"


def run(bench: Bench) -> None:
    scale_factor = SCALE_FACTOR * bench.options.scale
    cases: list[Case] = []
    for name in bench.cases(tpch.QUERY_NAMES):
        tables, queries = tpch.load(scale_factor)
        query = queries[name]
        view = sql.script(*declare(tables, query, "tine"), f"CREATE MATERIALIZED VIEW answer AS\n{query}")
        table = sql.script(*declare(tables, query, "duckdb"), f"CREATE TABLE answer AS\n{query}")
        script = bench.script(name, view)
        with bench.attempt(name):
            tine = None
            if bench.tine:
                tine = bench.record(name, "tine", bench.tine.measure(script))
                with answers.oracle(table) as oracle:
                    oracle.check("Tine", ANSWER, bench.tine.query(ANSWER))
            cases.append(Case(name, tine, bench.duckdb(name, table)))
    comparison.show(f"TPC-H, scale factor {scale_factor:g}", cases)
