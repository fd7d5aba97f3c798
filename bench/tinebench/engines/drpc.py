"""A Tine server on a loopback port, and a keep-alive client for it."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tinebench.engines.tine import Tine
from tinebench.process import REPOSITORY, BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.05


class Client:
    """Just enough HTTP. `http.client` takes longer over a request than the server does, and would hide its cost."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._port = port

    def get(self, path: str) -> bytes:
        self._socket.sendall(f"GET {path} HTTP/1.1\r\nHost: {HOST}:{self._port}\r\n\r\n".encode())
        status, length = self._replies.readline(), 0
        while header := self._replies.readline().strip().lower():
            if header.startswith(b"content-length:"):
                length = int(header.partition(b":")[2])
        body = self._replies.read(length)
        if not status.startswith(b"HTTP/1.1 200"):
            raise BenchError(f"GET {path} gave {status!r} {body!r}")
        return body

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


@contextmanager
def serve(tine: Tine, script: Path, *options: str) -> Iterator[Client]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    log = tine.state.with_name("serve.log")
    command = tine.command("serve", script, *options, "--http", f"{HOST}:{port}")
    with log.open("w") as output, subprocess.Popen(command, cwd=REPOSITORY, stdout=output, stderr=output) as server:
        try:
            if not _becomes_healthy(server, port):
                raise BenchError(f"the server did not become healthy:\n{log.read_text()}")
            with closing(Client(port)) as client:
                yield client
        except OSError as error:
            raise BenchError(f"lost the server: {error}\n{log.read_text()}") from error
        finally:
            server.kill()


def _becomes_healthy(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError, BenchError), closing(Client(port)) as client:
            client.get("/health")
            return True
        time.sleep(POLL_SECONDS)
    return False
