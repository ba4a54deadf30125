"""Runs a seldon-batch job."""

import asyncio
import sys
import tempfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote, urlsplit

from pydantic import ValidationError

from inferbus.config import Config, ModelSettings
from inferbus.errors import InferbusError
from inferbus_batch.inputs.item import Problem
from inferbus_batch.inputs.sources import open_sources
from inferbus_batch.job import Job, SendOptions, Stopped
from inferbus_batch.ledger import open_ledger
from inferbus_batch.outputs import Output
from inferbus_batch.progress import summary
from inferbus_batch.run import Timeouts, run_job, window_for
from inferbus_batch.seldon.lines import Requests, SeldonRows
from inferbus_schemas.result import ErrorCode

NAME = "seldon"
CALL_TIMEOUT = 300


@dataclass(frozen=True)
class Server:
    """The flags that say where and how to call."""

    deployment_name: str
    gateway_type: str
    namespace: str
    host: str
    transport: str
    workers: int
    retries: int
    batch_interval: float
    use_ssl: bool
    call_credentials_token: str
    ssl_verify: bool

    def as_model(self, batch_size: int) -> dict[str, Any]:
        grpc, token = self.transport == "grpc", self.call_credentials_token
        url = f"{'grpc' if grpc else 'http'}{'s' if self.use_ssl or token else ''}://{self.host}"
        headers = {"x-auth-token": token} if token else {}
        if self.gateway_type != "seldon" and grpc:
            headers |= {"seldon": self.deployment_name, "namespace": self.namespace}
        elif self.gateway_type != "seldon":
            url += f"/seldon/{quote(self.namespace, safe='')}/{quote(self.deployment_name, safe='')}"
        # Over gRPC the original still checks the certificate, against this name.
        unverified = {"server_name": "localhost"} if grpc else {"verify": False}
        return {
            "url": url,
            "protocol": "seldon",
            "headers": headers,
            "tls": {} if self.ssl_verify else unverified,
            "concurrency": self.workers,
            "max_calls_per_second": self.workers / self.batch_interval if self.batch_interval else None,
            "max_batch": batch_size,
            "max_batch_bytes": "4MB",
            "shared_fields": ["meta"],  # as the original gives each line of a mini-batch the tags of its reply
            "max_wait": "100ms",
            "timeout": f"{CALL_TIMEOUT}s",
            "retry": {"attempts": self.retries},
        }

    async def check(self) -> None:
        place = urlsplit(f"//{self.host}")
        try:
            async with asyncio.timeout(10):
                _, connection = await asyncio.open_connection(
                    place.hostname, place.port or (443 if self.use_ssl else 80)
                )
            connection.close()
        except OSError as error:
            raise Stopped(f"cannot connect to {self.host}: {str(error) or 'it does not answer'}") from None


def process(
    config: Config,
    server: Server,
    requests: Requests,
    source: str,
    target: str,
    encoding: str | None,
    stall_timeout: float,
) -> None:
    started, output = monotonic(), Output(target, form="jsonl")
    model = server.as_model(requests.batch_size if requests.method == "predict" else 1)
    try:
        config = config.model_copy(update={"models": {NAME: ModelSettings.model_validate(model)}, "pipelines": {}})
    except ValidationError:
        raise InferbusError("give --host as host:port, and the token and names in plain ASCII") from None
    with (
        open_sources([source], encoding, 2**20) as sources,
        tempfile.TemporaryDirectory(prefix="inferbus-ledger-") as folder,
        open_ledger(Path(folder, "ledger")) as ledger,
    ):
        if output.is_among(sources):
            raise InferbusError(f"{output.name} is the input, and would be destroyed; give another --output-data-path")
        total = sum(1 for file in sources.files for _, text in file.lines() if text)
        lines = chain.from_iterable(file.lines() for file in sources.files)
        ledger.start_afresh()
        options = SendOptions(
            window_for(config, NAME, 20_000), method=None if requests.method == "predict" else requests.method
        )
        job, stopped = Job(requests.items(lines), ledger, SeldonRows(requests), options), None
        try:
            run_job(
                job, total, config, NAME, Timeouts(stall_timeout, check_model=server.check), model, ledger.fact("token")
            )
        except Stopped as stop:
            stopped = str(stop)
            job.fail_the_rest(Problem(stopped, ErrorCode.MODEL_ERROR))
        output.write(ledger.batches)
        print(summary(ledger, monotonic() - started), file=sys.stderr)
    if stopped or 0 < job.done == job.failed:
        raise InferbusError(stopped or "every line failed")
