"""Apache Storm, as one worker in a local cluster, running the topologies in `bench/storm`."""

from collections.abc import Mapping
from pathlib import Path

from tinebench import cache, process
from tinebench.engines import maven

SOURCES = cache.BENCH / "storm"
JVM_OPTIONS = ("-Xms4g", "-Xmx4g", "-XX:+UseParallelGC")


def _class_path() -> str:
    jars, sources = maven.dependencies("storm", SOURCES / "pom.xml"), sorted(SOURCES.glob("*.java"))
    javac: process.Command = [
        "javac",
        "-Xlint:all,-path,-processing,-classfile",
        "-Werror",
        "-cp",
        f"{jars}/*",
        *sources,
    ]
    name = f"packages/storm-classes-{cache.digest(*(source.read_text() for source in sources))}"
    return f"{cache.made_once(name, lambda to: process.run([*javac, '-d', to]))}:{jars}/*"


def count_words(
    work: str, file: Path, passes: tuple[int, int], settings: Mapping[str, int], environment: Mapping[str, str]
) -> tuple[str, int]:
    """`passes` are to warm up and to time. Gives `SECONDS WORDS DISTINCT`, and the peak memory."""
    tasks = f"-Dtasks={settings['tasks']}"
    config = [f"{name}={value}" for name, value in settings.items() if name != "tasks"]
    java: process.Command = ["java", *JVM_OPTIONS, tasks, "-cp", _class_path(), "Run", work, file]
    usage = process.run([*java, *map(str, passes), *config], environment)
    result = next(line for line in usage.stdout.splitlines() if line.startswith("result "))
    return result.removeprefix("result "), usage.peak_bytes
