"""RabbitMQ, an S3 server and a webhook's receiver, each on free loopback ports for the length of a `with`."""

import json
import secrets
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tinebench import cache, process
from tinebench.engines.stores import HOST, free_port, running
from tinebench.process import BenchError

RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
WEED = cache.CACHE.parent / "seaweedfs" / "bin" / "weed"
QUEUE = BUCKET = "bench"


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def rabbitmq() -> Iterator[str]:
    """Gives the options with which Tine reaches its durable queue."""
    if not RABBITMQ.exists():
        raise BenchError("install Debian's rabbitmq-server")
    port, mapper_port, password = free_port(), free_port(), secrets.token_hex()
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": "tine", "password": password, "tags": ""}],
        "permissions": [{"user": "tine", "vhost": "/", "configure": ".*", "read": ".*", "write": ".*"}],
        "queues": [{"name": QUEUE, "vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}],
    }
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder, "definitions.json").write_text(json.dumps(definitions))
        Path(folder, "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{port}\nload_definitions = {folder}/definitions.json\n"
        )
        Path(folder, "plugins").write_text("[].")
        variables = [
            f"HOME={folder}",
            f"ERL_EPMD_ADDRESS={HOST}",
            f"ERL_EPMD_PORT={mapper_port}",
            "ERL_FLAGS=+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME=bench@localhost",
            f"RABBITMQ_DIST_PORT={free_port()}",
            f"RABBITMQ_CONF_ENV_FILE={folder}/none",
            f"RABBITMQ_ADVANCED_CONFIG_FILE={folder}/none.config",
            f"RABBITMQ_CONFIG_FILE={folder}/rabbitmq.conf",
            f"RABBITMQ_ENABLED_PLUGINS_FILE={folder}/plugins",
            f"RABBITMQ_MNESIA_BASE={folder}/data",
            f"RABBITMQ_LOG_BASE={folder}",
            # So the script becomes the broker, and ends with it.
            "RUNNING_UNDER_SYSTEMD=true",
        ]
        with (
            running(["epmd", "-address", HOST, "-port", str(mapper_port)], lambda: _listens(mapper_port)),
            running(["env", *variables, RABBITMQ], lambda: _listens(port)),
        ):
            yield f"connector = 'rabbitmq', url = 'amqp://tine:{password}@{HOST}:{port}', queue = '{QUEUE}'"


@contextmanager
def s3() -> Iterator[str]:
    """SeaweedFS. Gives the options with which Tine reaches it, but for the path."""
    if not WEED.exists():
        raise BenchError("run tests/services/run once, which installs SeaweedFS")
    port, secret = free_port(), secrets.token_hex()
    identity = {"name": "tine", "credentials": [{"accessKey": "tine", "secretKey": secret}], "actions": ["Admin"]}
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"tine:{secret}"]
    put = ["curl", "--fail", "--noproxy", "*", *signing, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", "PUT"]

    def takes_objects() -> bool:
        subprocess.run([*put, f"http://{HOST}:{port}/{BUCKET}"], capture_output=True)
        probe = subprocess.run([*put, "-d", "up", f"http://{HOST}:{port}/{BUCKET}/up"], capture_output=True)
        return probe.returncode == 0

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        command: process.Command = [
            *("env", "--chdir", folder, WEED, "server", "-dir=.", f"-ip={HOST}", "-master.peers=none"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=50", "-volume.preStopSeconds=0"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", f"-s3.port={port}"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{option}={free_port()}" for option in [*ports, "s3.port.grpc"]),
        ]
        with running(command, takes_objects):
            yield f"connector = 'file', endpoint = 'http://{HOST}:{port}', access_key = 'tine', secret_key = '{secret}'"


@contextmanager
def webhook(bodies: list[bytes]) -> Iterator[str]:
    """Keeps the body of each request, and gives its URL."""

    class Receiver(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(HTTPStatus.NO_CONTENT)
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
