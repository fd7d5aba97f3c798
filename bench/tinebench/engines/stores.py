"""Redis and PostgreSQL, from Debian's packages, each on a free loopback port for the length of a `with`."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tinebench import process
from tinebench.process import BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.05


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(command: process.Command, is_ready: Callable[[], bool], user: str | None = None) -> Iterator[None]:
    """Runs a server until the block ends."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd="/" if user else process.REPOSITORY, stdout=log, stderr=log, user=user) as server,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(POLL_SECONDS)
            yield
        finally:
            server.terminate()


def _succeeds(command: process.Command) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def redis() -> Iterator[int]:
    if not shutil.which("redis-server"):
        raise BenchError("install Debian's redis-server")
    port = free_port()
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
    with running(command, lambda: _succeeds(["redis-cli", "-p", str(port), "ping"])):
        yield port


def psql(port: int, sql: str, database: str = "serving") -> str:
    flags = ["--no-psqlrc", "--tuples-only", "--no-align", "--host", HOST, "--port", str(port), "--username", "tine"]
    return process.run(["psql", *flags, "--dbname", database, "--command", sql]).stdout.strip()


@contextmanager
def postgres(*more_settings: str) -> Iterator[int]:
    """Commits are synchronous, as by default. The table fits in its buffers, and no checkpoint falls in a run."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        raise BenchError("install Debian's postgresql")
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None
    # Not /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        initdb: process.Command = [programs / "initdb", "--pgdata", folder, "--username", "tine", "--auth", "trust"]
        subprocess.run(initdb, check=True, capture_output=True, user=user, cwd="/")
        settings = ["--shared_buffers=1GB", "--max_wal_size=16GB", "--checkpoint_timeout=1h"]
        command: process.Command = [programs / "postgres", "-D", folder, "-k", folder, "-h", HOST, "-p", str(port)]
        ping = ["pg_isready", "-h", HOST, "-p", str(port)]
        with running([*command, *settings, *more_settings], lambda: _succeeds(ping), user):
            psql(port, "CREATE DATABASE serving", "postgres")
            yield port
