"""Running other programs, and measuring them."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
ERROR_CHARACTERS_MAX = 3000

Command = Sequence[str | Path]


class BenchError(Exception):
    """A program failed, or gave a wrong answer."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(command: Command, environment: Mapping[str, str] | None = None) -> Usage:
    """Runs a command from the repository's root, where the examples expect to be, and requires that it succeed."""
    launcher = Path(__file__).with_name("launcher.py")
    with tempfile.NamedTemporaryFile("r") as usage:
        done = subprocess.run(
            [sys.executable, "-I", "-S", launcher, usage.name, *command],
            cwd=REPOSITORY,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode != 0:
            shown = shlex.join(map(str, command))
            raise BenchError(f"exit status {done.returncode} from {shown}\n{done.stderr[-ERROR_CHARACTERS_MAX:]}")
        seconds, cpu_seconds, peak_bytes = usage.read().split()
    return Usage(float(seconds), float(cpu_seconds), int(peak_bytes), done.stdout)
