"""Markdown on stdout: tables, and targets marked as met or missed."""

import os
import platform
from collections.abc import Iterable, Sequence

MB = 1_000_000
ABSENT = "-"


def paragraph(text: str) -> None:
    print(f"{text}\n", flush=True)


def preamble(scale: float, runs: int, flink_runs: int) -> None:
    paragraph(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. Scale {scale:g}. "
        f"Medians of {runs} runs ({flink_runs} for Flink). MB is peak resident memory, or a state folder's size."
    )


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    paragraph(f"### {title}")
    paragraph("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


def seconds(value: float) -> str:
    return f"{value:.3f}" if value < 10 else f"{value:.1f}"


def milliseconds(value_seconds: float) -> str:
    return f"{value_seconds * 1000:.3f}"


def megabytes(size_bytes: int | None) -> str:
    return ABSENT if size_bytes is None else f"{size_bytes / MB:.0f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def failures(cases: Sequence[str]) -> None:
    if cases:
        paragraph(f"**Failed, or gave a different answer:** {', '.join(cases)}.")
