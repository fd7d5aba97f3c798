"""`duck_worker.py SCRIPT` runs a script on an in-memory DuckDB, and prints the seconds that it took."""

import sys
import time
from pathlib import Path

import duckdb


def main() -> None:
    script = Path(sys.argv[1])
    # No answer here has an order, and DuckDB is faster when it need not keep one.
    database = duckdb.connect(config={"preserve_insertion_order": False, "temp_directory": f"{script}.spill"})
    database.execute("SET enable_progress_bar = false")
    start = time.perf_counter()
    database.execute(script.read_text())
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
