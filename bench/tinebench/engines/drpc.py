"""A Tine server on a loopback port, and a keep-alive client for it."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tinebench.engines.stores import HOST, PATIENCE_SECONDS, free_port, running
from tinebench.engines.tine import Tine
from tinebench.process import BenchError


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


@dataclass(frozen=True)
class Ports:
    http: int
    postgres: int


@contextmanager
def serve(tine: Tine, script: Path, *options: str) -> Iterator[Ports]:
    ports = Ports(free_port(), free_port())
    listeners = ["--http", f"{HOST}:{ports.http}", "--pg", f"{HOST}:{ports.postgres}", "--thrift", "off"]
    with running(tine.command("serve", script, *options, *listeners), lambda: _is_healthy(ports.http)):
        try:
            yield ports
        except OSError as error:
            raise BenchError(f"lost the server: {error}") from error


def _is_healthy(port: int) -> bool:
    with suppress(ConnectionError, BenchError), closing(Client(port)) as client:
        client.get("/health")
        return True
    return False
