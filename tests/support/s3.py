"""SeaweedFS, an S3-compatible server."""

import json
from contextlib import suppress

import fsspec

from inferbus.runtime.processes import free_port
from tests.support.environments import program
from tests.support.servers import Server, answers


class S3(Server):
    bucket = "s3://bucket"

    def __init__(self, folder):
        super().__init__(folder)
        self.options = {"endpoint_url": self.http, "key": "tester", "secret": "s3-secret-key"}

    def command(self):
        keys = [{"accessKey": self.options["key"], "secretKey": self.options["secret"]}]
        identity = {"name": "tester", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [f"-{part}.port{kind}={free_port()}" for part in ("volume", "filer") for kind in ("", ".grpc")]
        ports += [f"-master.port={self.other_port}", f"-master.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        ports += [f"-s3.port={self.http_port}", f"-s3.port.grpc={self.grpc_port}"]
        room = "-master.volumeSizeLimitMB=256", "-volume.max=20", "-volume.minFreeSpace=0"
        quiet = "-master.telemetry=false", "-master.electionTimeout=500ms", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"
        return program("weed"), "server", "-dir=.", "-s3", "-s3.config=s3.json", *quiet, *room, *ports

    @property
    def files(self):
        return fsspec.filesystem("s3", use_listings_cache=False, **self.options)

    def is_ready(self):
        if not (answers(f"http://127.0.0.1:{self.other_port}/cluster/status") and answers(f"{self.http}/status")):
            return False
        with suppress(OSError):
            self.files.makedirs(self.bucket, exist_ok=True)
            self.files.pipe_file(f"{self.bucket}/ready", b"yes" * 100_000)
            return True
