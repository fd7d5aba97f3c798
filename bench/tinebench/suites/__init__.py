"""The suites. Each is a module with `run(bench)`, which measures its cases and reports them."""

from collections.abc import Callable

from tinebench.bench import Bench
from tinebench.suites import (
    backends,
    cluster,
    connectors,
    flat,
    headline,
    kafka,
    lookup,
    memory,
    postgres,
    scan,
    serving,
    storm,
    tfidf,
    tpch,
    update,
    wide,
    wordcount,
)

SUITES: dict[str, Callable[[Bench], None]] = {
    "backends": backends.run,
    "headline": headline.run,
    "wordcount": wordcount.run,
    "tfidf": tfidf.run,
    "lookup": lookup.run,
    "tpch": tpch.run,
    "scan": scan.run,
    "update": update.run,
    "flat": flat.run,
    "memory": memory.run,
    "serving": serving.run,
    "storm": storm.run,
    "kafka": kafka.run,
    "postgres": postgres.run,
    "cluster": cluster.run,
    "wide": wide.run,
    "connectors": connectors.run,
}
