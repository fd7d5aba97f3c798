"""Kafka's broker, as the tests run it, on a free loopback port for the length of a `with`, and two bare consumers."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinebench import process
from tinebench.engines import maven, stores
from tinebench.process import BenchError

SETUP = process.REPOSITORY / "tests" / "services" / "setup"
TOOLS = "org.apache.kafka:kafka-tools:4.3.2"
# With its defaults, librdkafka rests for a second whenever its queue is full.
KCAT_SETTINGS = ("-X", "queued.min.messages=1000000", "-X", "fetch.error.backoff.ms=1", "-X", "fetch.wait.max.ms=10")


def _java(*arguments: str | Path) -> process.Command:
    jars = maven.dependencies("kafka", SETUP / "kafka.pom.xml")
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", "-Xmx1g", "-XX:+UseParallelGC", quiet, "-cp", f"{jars}/*:{maven.jar(TOOLS)}", *arguments]


def _lists(address: str, *options: str) -> str:
    return subprocess.run(["kcat", "-b", address, "-L", *options], capture_output=True, text=True).stdout


@contextmanager
def running() -> Iterator[str]:
    """Gives its address. A topic is created, with two partitions, when it is first asked for."""
    if not (shutil.which("kcat") and shutil.which("mvn")):
        raise BenchError("install Debian's kcat and maven")
    address, controller = (f"{stores.HOST}:{stores.free_port()}" for _ in range(2))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        settings = Path(folder, "server.properties")
        own = (
            f"listeners=PLAINTEXT://{address},CONTROLLER://{controller}",
            f"controller.quorum.voters=1@{controller}",
            f"log.dirs={folder}/data",
            "auto.create.topics.enable=true",
        )
        settings.write_text((SETUP / "kafka.properties").read_text() + "\n".join(own))
        process.run(_java("kafka.tools.StorageTool", "format", "--config", settings, "--cluster-id", "tine"))
        with stores.running(_java("kafka.Kafka", settings), lambda: "broker 1" in _lists(address)):
            yield address


def load(address: str, topic: str, files: list[Path]) -> None:
    """Each file's lines become the messages of one partition."""
    _lists(address, "-t", topic, "-X", "allow.auto.create.topics=true")
    for partition, file in enumerate(files):
        process.run(["kcat", "-b", address, "-P", "-t", topic, "-p", str(partition), "-l", file])


def kcat_seconds(address: str, topic: str, count: int) -> float:
    """It prints nothing of the messages."""
    reading = ["-C", "-t", topic, "-o", "beginning", "-c", str(count), "-f", ""]
    return process.run(["kcat", "-b", address, *KCAT_SETTINGS, *reading]).seconds


def java_seconds(address: str, topic: str, count: int) -> float:
    """Kafka's own tool. Starting the JVM and joining a group are not counted."""
    reading = ["--bootstrap-server", address, "--topic", topic, "--num-records", str(count), "--timeout", "60000"]
    lines = process.run(_java("org.apache.kafka.tools.ConsumerPerformance", *reading)).stdout.splitlines()
    figures = dict(zip(*(line.split(", ") for line in lines[-2:]), strict=True))
    if int(figures["data.consumed.in.nMsg"]) != count:
        raise BenchError(f"Kafka's consumer did not read all {count} messages: {figures}")
    return int(figures["fetch.time.ms"]) / 1000
