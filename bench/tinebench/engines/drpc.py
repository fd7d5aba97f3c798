"""A Tine server on a loopback port, and keep-alive clients for it."""

import socket
import struct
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


class ThriftClient:
    """Just enough of Thrift's framed binary protocol for Storm's `execute`."""

    _CALL, _STRING = 0x80010001, 11

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE_SECONDS)
        self._replies = self._socket.makefile("rb")

    def execute(self, *function_and_arguments: str) -> bytes:
        header = struct.pack(">Ii7si", self._CALL, 7, b"execute", 0)
        fields = enumerate((text.encode() for text in function_and_arguments), 1)
        body = b"".join(struct.pack(">bhi", self._STRING, number, len(text)) + text for number, text in fields)
        self._socket.sendall(struct.pack(">i", len(header) + len(body) + 1) + header + body + b"\0")
        reply = self._replies.read(int.from_bytes(self._replies.read(4)))[len(header) :]
        success = struct.pack(">bh", self._STRING, 0)
        if not reply.startswith(success):
            raise BenchError(f"execute{function_and_arguments} gave {reply!r}")
        return reply[len(success) + 4 : -1]

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


@dataclass(frozen=True)
class Ports:
    http: int
    postgres: int
    thrift: int


@contextmanager
def serve(tine: Tine, script: Path, *options: str) -> Iterator[Ports]:
    ports = Ports(free_port(), free_port(), free_port())
    listeners = [f"--http={HOST}:{ports.http}", f"--pg={HOST}:{ports.postgres}", f"--thrift={HOST}:{ports.thrift}"]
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
