"""Word count and the Nexmark queries behind one interface, for the suites that run them on several engines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tinebench import answers
from tinebench.engines import flink
from tinebench.inputs import nexmark, text, wordcount

EVENTS = 10_000_000
SAMPLE_SIZE = 200_000

# Windows of processing time differ on every run, but their totals do not.
ANSWERS = {"q12": "SELECT bidder, sum(bids) FROM answer GROUP BY bidder"}
# Flink's OVER cannot take retractions.
NOT_IN_FLINK = ("q6",)
# Flink drops the windows of processing time that are open when the input ends.
UNCHECKED_IN_FLINK = ("q12",)


@dataclass(frozen=True)
class Workload:
    """Each function takes a size, in words or events."""

    name: str
    size: int
    input: Callable[[int], Path]
    tine_view: Callable[[int], str]
    tine_blackhole: Callable[[int], str] | None
    duckdb_table: Callable[[int], str]
    flink_query: Callable[[int], str]
    answer: str

    def check(self, engine: str, size: int, rows: Path) -> None:
        """`rows` should be those of `answer`."""
        with answers.oracle(self.duckdb_table(size)) as oracle:
            oracle.check(engine, self.answer, rows)

    def flink_job(self, size: int) -> flink.Job:
        check = None if self.name in UNCHECKED_IN_FLINK else partial(self.check, "Flink", SAMPLE_SIZE)
        return flink.Job(self.flink_query(size), self.flink_query(0), self.flink_query(SAMPLE_SIZE), check)


def _nexmark(name: str) -> Workload:
    return Workload(
        name,
        EVENTS,
        nexmark.made,
        tine_view=partial(nexmark.tine_view, name),
        tine_blackhole=partial(nexmark.tine_blackhole, name),
        duckdb_table=partial(nexmark.duckdb_table, name),
        flink_query=partial(nexmark.flink_query, name),
        answer=ANSWERS.get(name, "SELECT * FROM answer"),
    )


WORKLOADS = {
    "wordcount": Workload(
        "wordcount",
        wordcount.WORDS,
        text.words,
        tine_view=wordcount.tine_view,
        tine_blackhole=None,
        duckdb_table=wordcount.duckdb_table,
        flink_query=wordcount.flink_query,
        answer=wordcount.ANSWER,
    ),
    **{name: _nexmark(name) for name in nexmark.QUERY_NAMES},
}
