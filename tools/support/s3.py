"""A real S3 server on loopback, with made-up keys: SeaweedFS if `weed` is on PATH, or else moto."""

import contextlib
import dataclasses
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

ACCESS_KEY = "MADEUPACCESSKEY4TEST"
SECRET_KEY = "made-up/secret-that-opens-nothing"

_START_SECONDS = 90
_SERVICES = ("master", "volume", "filer", "s3")


@dataclasses.dataclass(frozen=True)
class Server:
    """Where a server listens."""

    port: int

    def environment(self) -> dict[str, str]:
        """Returns the variables that lead a client here, and to no other source of credentials."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def client(self) -> Any:
        """Returns a boto3 client, which shares no code with tftrain's requests."""
        return boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def upload(self, folder: Path, url: str) -> str:
        """Copies a folder's files to a URL whose bucket exists, and returns that URL."""
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        client = self.client()
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                key = f"{prefix}/{path.relative_to(folder).as_posix()}".lstrip("/")
                client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())
        return url


@contextlib.contextmanager
def serving(bucket: str) -> Iterator[Server]:
    """Starts a server that has one empty bucket, and ends it with the block."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        ports = free_ports(2 * len(_SERVICES))
        server = Server(ports[-1])
        command = _seaweedfs(Path(scratch), ports) if shutil.which("weed") else _moto(server.port)
        with subprocess.Popen(command, stdout=log, stderr=log, cwd=scratch) as process:
            try:
                if not _becomes_writable(server, bucket, process):
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-4000:]}")
                yield server
            finally:
                process.kill()
                for port in ports:  # SeaweedFS has no flag to move these.
                    for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        leftover.unlink()


def free_ports(count: int) -> list[int]:
    """Returns different ports of the loopback interface on which nothing listens."""
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def _seaweedfs(folder: Path, ports: list[int]) -> list[str]:
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
        "-master.raftHashicorp",  # The other election takes ten seconds.
        "-master.electionTimeout=300ms",
        "-master.heartbeatInterval=100ms",
        "-master.volumeSizeLimitMB=1000",
        "-volume.max=100",
        "-s3.port.iceberg=0",
        f"-s3.config={folder}/s3.json",
        f"-s3.localSocket={folder}/s3.sock",
        f"-filer.localSocket={folder}/filer.sock",
    ]
    for service, grpc_port, port in zip(_SERVICES, ports[::2], ports[1::2], strict=True):
        command += [f"-{service}.port={port}", f"-{service}.port.grpc={grpc_port}"]
    return command


def _moto(port: int) -> list[str]:
    return [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]


def _becomes_writable(server: Server, bucket: str, process: subprocess.Popen[bytes]) -> bool:
    client = server.client()
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline and process.poll() is None:
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=bucket)
        with contextlib.suppress(BotoCoreError, ClientError):
            client.put_object(Bucket=bucket, Key="probe", Body=bytes(4096))
            client.delete_object(Bucket=bucket, Key="probe")
            return True
        time.sleep(0.2)
    return False
