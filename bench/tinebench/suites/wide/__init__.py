"""Many inputs, features and interfaces, each at three sizes."""

from tinebench import growth
from tinebench.bench import Bench
from tinebench.suites.wide import interfaces, operations, views


def run(bench: Bench) -> None:
    growth.run(bench, "Views, over inputs of many shapes", views.CASES)
    growth.run(bench, "Changes, queries and upkeep", operations.CASES)
    growth.run(bench, "Word count through each interface", interfaces.CASES)
