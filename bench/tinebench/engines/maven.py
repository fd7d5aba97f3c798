"""Jars from Maven Central, fetched at first need."""

from pathlib import Path

from tinebench import cache, process

MAVEN = ("mvn", "--quiet", "--batch-mode")


def jar(artifact: str) -> Path:
    """One jar, without what it depends on."""
    copy = [*MAVEN, "dependency:copy", f"-Dartifact={artifact}"]
    name = f"packages/{artifact.replace(':', '-')}"
    return next(cache.made_once(name, lambda to: process.run([*copy, f"-DoutputDirectory={to}"])).iterdir())


def dependencies(name: str, pom: Path) -> Path:
    """A folder with all that the project depends on."""
    copy: process.Command = [*MAVEN, "--file", pom, "dependency:copy-dependencies"]
    folder = f"packages/{name}-{cache.digest(pom.read_text())}"
    return cache.made_once(folder, lambda to: process.run([*copy, f"-DoutputDirectory={to}"]))
