"""The folder, outside the repository, that holds whatever the benchmarks make."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from tinebench import process

BENCH = process.REPOSITORY / "bench"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "tine" / "bench"


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def made_once(name: str, fill: Callable[[Path], object]) -> Path:
    """The folder of this name. It appears only when `fill` has finished, so an interrupted run leaves no half."""
    folder = CACHE / name
    if not folder.exists():
        process.progress(f"making {folder}")
        partial = folder.with_name(f"{folder.name}.partial")
        remove(partial)
        partial.mkdir(parents=True)
        fill(partial)
        partial.rename(folder)
    return folder


def pins(name: str) -> Path:
    return BENCH / "requirements" / f"{name}.txt"


def packages(name: str) -> Path:
    """A folder with the packages that `requirements/NAME.txt` pins, installed at first need."""
    install: process.Command = [sys.executable, "-m", "pip", "install", "--requirement", pins(name), "--target"]
    return made_once(f"packages/{name}-{digest(pins(name).read_text())}", lambda to: process.run([*install, to]))


def built(crate: str) -> Path:
    """The folder with the programs of a crate in `bench/`, which is outside the workspace's build."""
    cargo: process.Command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--manifest-path",
        BENCH / crate / "Cargo.toml",
    ]
    process.run([*cargo, "--target-dir", CACHE / crate])
    return CACHE / crate / "release"


def disk_bytes(folder: Path) -> int:
    """The space that a folder's files take, not counting holes. The files may come and go meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                total += Path(parent, name).stat().st_blocks * 512
            except FileNotFoundError:
                continue
    return total
