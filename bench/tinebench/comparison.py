"""Tine beside its peers on a set of cases: the ratios, and the targets that are set on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tinebench import report
from tinebench.measurement import Measurement


@dataclass(frozen=True)
class Case:
    name: str
    tine: Measurement | None
    duckdb: Measurement | None = None
    flink: Measurement | None = None
    dbsp: Measurement | None = None
    one_core: Measurement | None = None


@dataclass(frozen=True)
class Figure:
    """A number that a case yields, if the engines that it needs were measured."""

    label: str
    of: Callable[[Case], float | None]
    unit: str = "x"

    def values(self, cases: Sequence[Case]) -> dict[str, float]:
        return {case.name: value for case in cases if (value := self.of(case)) is not None}


def _time_ratio(a: Measurement | None, b: Measurement | None) -> float | None:
    # A peer's time less its start-up can fall to zero on a tiny input.
    return a.seconds / b.seconds if a and b and min(a.seconds, b.seconds) > 0 else None


def _peak_mb(measurement: Measurement | None) -> float | None:
    return measurement.peak_bytes / report.MB if measurement and measurement.peak_bytes else None


def _memory_ratio(case: Case) -> float | None:
    tine, flink = _peak_mb(case.tine), _peak_mb(case.flink)
    return tine / flink if tine and flink else None


TIME_OF_DUCKDB = Figure("Tine's time / DuckDB's", lambda case: _time_ratio(case.tine, case.duckdb))
SPEED_OF_FLINK = Figure("Flink's time / Tine's", lambda case: _time_ratio(case.flink, case.tine))
SPEED_OF_DBSP = Figure("dbsp's time / Tine's", lambda case: _time_ratio(case.dbsp, case.tine))
SPEED_OF_ONE_CORE = Figure("One core's time / two's", lambda case: _time_ratio(case.one_core, case.tine))
MEMORY_OF_FLINK = Figure("Tine's memory / Flink's", _memory_ratio)
MEMORY = Figure("Tine's memory", lambda case: _peak_mb(case.tine), " MB")
RATIOS = (TIME_OF_DUCKDB, SPEED_OF_FLINK, SPEED_OF_DBSP, SPEED_OF_ONE_CORE, MEMORY_OF_FLINK)


@dataclass(frozen=True)
class Target:
    """A bound on a figure in every case, or on its geometric mean."""

    figure: Figure
    bound: float
    at_least: bool = False
    mean: bool = False

    def row(self, cases: Sequence[Case]) -> list[str] | None:
        values = self.figure.values(cases)
        if not values:
            return None
        if self.mean:
            value, where = geometric_mean(values.values()), f"{len(values)} cases"
        else:
            where, value = (min if self.at_least else max)(values.items(), key=lambda item: item[1])
        scope = "in geometric mean" if self.mean else "in every case"
        side = "at least" if self.at_least else "at most"
        return [
            f"{self.figure.label}: {side} {self.bound:g}{self.figure.unit} {scope}",
            f"{value:.2f}{self.figure.unit} ({where})",
            report.verdict(value >= self.bound if self.at_least else value <= self.bound),
        ]


def show(title: str, cases: Sequence[Case], targets: Sequence[Target] = ()) -> None:
    if not cases:
        return
    columns = {
        "Case": [*(case.name for case in cases), "geometric mean"],
        **_engine_columns("Tine", [case.tine for case in cases]),
        **_engine_columns("DuckDB", [case.duckdb for case in cases]),
        **_engine_columns("Flink", [case.flink for case in cases]),
        **_engine_columns("dbsp", [case.dbsp for case in cases]),
        **_engine_columns("One core", [case.one_core for case in cases]),
        **{figure.label: _ratio_column(figure, cases) for figure in RATIOS},
    }
    columns = {label: cells for label, cells in columns.items() if set(cells) != {report.ABSENT}}
    *rows, means = map(list, zip(*columns.values(), strict=True))
    has_means = len(cases) > 1 and any(cell != report.ABSENT for cell in means[1:])
    report.table(title, list(columns), [*rows, means] if has_means else rows)
    peers = (peer for case in cases for peer in (case.duckdb, case.flink, case.dbsp))
    if dates := sorted(peer.taken for peer in peers if peer and peer.reused):
        report.paragraph(f"\\* A saved timing, not from this run. The oldest is from {dates[0]}.")
    if verdicts := [row for target in targets if (row := target.row(cases))]:
        report.table("Targets", ["Target", "Mean or worst", "Verdict"], verdicts)


def _engine_columns(engine: str, measurements: Sequence[Measurement | None]) -> dict[str, list[str]]:
    def column(cell: Callable[[Measurement], str]) -> list[str]:
        return [*(cell(each) if each else report.ABSENT for each in measurements), report.ABSENT]

    return {
        f"{engine} s": column(lambda each: report.seconds(each.seconds) + ("\\*" if each.reused else "")),
        f"{engine} MB": column(lambda each: report.megabytes(each.peak_bytes)),
        f"{engine} state MB": column(lambda each: report.megabytes(each.state_bytes)),
    }


def _ratio_column(figure: Figure, cases: Sequence[Case]) -> list[str]:
    values = figure.values(cases)
    ratios = [*(values.get(case.name) for case in cases), geometric_mean(values.values()) if values else None]
    return [report.ABSENT if ratio is None else report.times(ratio) for ratio in ratios]
