"""A Tine cluster on this machine, for the length of a `with`: ZooKeeper, one Nimbus, and nodes of one thread each."""

import http.client
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tinebench import process
from tinebench.engines.stores import HOST, PATIENCE_SECONDS, free_port
from tinebench.process import BenchError

ZOOKEEPER_JAR = Path("/usr/share/java/zookeeper.jar")
TOPOLOGY = "bench"
POLL_SECONDS = 0.01


def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting until {what}")
        time.sleep(POLL_SECONDS)


class Cluster:
    """Its commands are about one topology, which has a table `beats (n BIGINT)` from the start."""

    def __init__(self, binary: Path, folder: Path, ending: ExitStack, nodes: int, workers: int) -> None:
        self.storage = folder / "storage"
        self._binary, self._folder, self._ending, self._workers = binary, folder, ending, workers
        self._variables = {"TINE_TOKEN": secrets.token_hex()}
        self._nodes = [f"node-{number}" for number in range(nodes)]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        port, self._address = free_port(), f"{HOST}:{free_port()}"
        self._connection = http.client.HTTPConnection(self._address, timeout=PATIENCE_SECONDS)
        ending.enter_context(closing(self._connection))

        settings = folder / "zoo.cfg"
        own = ("tickTime=2000", f"clientPortAddress={HOST}", f"clientPort={port}", f"dataDir={folder}/zookeeper")
        settings.write_text("\n".join([*own, "admin.enableServer=false", "maxClientCnxns=0"]))
        server = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self._start("zookeeper", "", ["java", "-Xmx256m", "-XX:+UseSerialGC", "-cp", ZOOKEEPER_JAR, server, settings])
        joining = ["--zookeeper", f"{HOST}:{port}", "--storage", f"file://{self.storage}"]
        for node in self._nodes:
            self._start(node, "has joined", [binary, "supervisor", *joining, "--state", node, "--workers", "1"])
        listeners = ["--http", self._address, "--pg", "off", "--thrift", "off"]
        self._start("nimbus", self._address, [binary, "nimbus", *joining, *listeners])

        table = folder / "beats.sql"
        table.write_text("CREATE TABLE beats (n BIGINT);")
        self.submit(table)
        until("a write commits", self.try_write)

    def submit(self, script: Path) -> None:
        """Returns once all the input is committed."""
        self._tine("submit", script, "--name", TOPOLOGY, "-n", str(self._workers))
        self._tine("query", "FLUSH", "--topology", TOPOLOGY)

    def query(self, query: str) -> Path:
        """A CSV file of the query's rows, which the next query overwrites."""
        rows = self._folder / "rows.csv"
        rows.write_text(self._tine("query", query, "--topology", TOPOLOGY, "--format", "csv"))
        return rows

    def try_write(self) -> bool:
        """Whether a one-row INSERT was committed."""
        headers = {"Authorization": f"Bearer {self._variables['TINE_TOKEN']}"}
        try:
            self._connection.request("POST", f"/sql?topology={TOPOLOGY}", b"INSERT INTO beats VALUES (1)", headers)
            response = self._connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException):
            self._connection.close()
            return False
        return response.status == http.HTTPStatus.OK

    def kill_worker(self, index: int) -> None:
        os.kill(self._find(index)[1], signal.SIGKILL)

    def lose_node_of(self, index: int) -> None:
        """Kills a worker's supervisor, and all that it runs, and removes their disk."""
        node = self._find(index)[0]
        self._processes[node].send_signal(signal.SIGSTOP)
        for child in self._children(node):
            os.kill(child, signal.SIGKILL)
        self._processes[node].kill()
        shutil.rmtree(self._folder / node, ignore_errors=True)

    def _find(self, index: int) -> tuple[str, int]:
        """A worker's node and process."""
        for node in self._nodes:
            starts = re.findall(rf"topology {TOPOLOGY}: .*worker {index}: started as process (\d+)", self._log(node))
            if starts and int(starts[-1]) in self._children(node):
                return node, int(starts[-1])
        raise BenchError(f"worker {index} is not running")

    def _children(self, name: str) -> list[int]:
        listed = subprocess.run(["pgrep", "--parent", str(self._processes[name].pid)], capture_output=True)
        return [int(child) for child in listed.stdout.split()]

    def _tine(self, *arguments: str | Path) -> str:
        return process.run([self._binary, *arguments, "--server", self._address], self._variables).stdout

    def _log(self, name: str) -> str:
        return (self._folder / f"{name}.log").read_text(errors="replace")

    def _start(self, name: str, words: str, command: process.Command) -> None:
        """Waits until it has printed the words. Ctrl-C does not reach it, so that all end in order."""
        with (self._folder / f"{name}.log").open("w") as log:
            variables = os.environ | self._variables
            child = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=log, stderr=log, process_group=0)
        self._processes[name] = self._ending.enter_context(child)
        self._ending.callback(child.terminate)
        until(f"{name} has started", lambda: words in self._log(name) or child.poll() is not None)
        if child.poll() is not None:
            raise BenchError(f"{name} did not start:\n{self._log(name)}")


@contextmanager
def running(binary: Path, *, nodes: int, workers: int) -> Iterator[Cluster]:
    if not (ZOOKEEPER_JAR.exists() and shutil.which("pgrep")):
        raise BenchError("install Debian's zookeeper and procps")
    # Not /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as ending:
        yield Cluster(binary, Path(folder), ending, nodes, workers)
