"""Forwarders on other frameworks: `peers faust BOOTSTRAP GROUP IN OUT URL CONCURRENCY`, and a Celery app."""

import os
import sys
import tempfile
from functools import cache
from typing import Any

import aiohttp
import urllib3
from celery import Celery

JSON = {"content-type": "application/json"}

# Kept connections, deep prefetch, no events, and results kept for the caller.
celery = Celery(broker=os.environ.get("REDIS_URL"), backend=os.environ.get("REDIS_URL"))
celery.conf.update(worker_prefetch_multiplier=256, worker_disable_rate_limits=True, task_track_started=False)


@cache
def _pool() -> urllib3.PoolManager:
    return urllib3.PoolManager(retries=False)


def predict(url: str, body: str) -> str:
    return _pool().request("POST", url, body=body, headers=JSON).data.decode()


celery.task(predict, name="predict")


def run_faust(bootstrap: str, group: str, reads: str, writes: str, url: str, calls: str) -> None:
    """Raw bytes, uvloop, one session, a producer that lingers, and no web server."""
    import faust
    import uvloop

    async def main(folder: str) -> None:
        app: Any = faust.App(
            group,
            broker=f"kafka://{bootstrap}",
            datadir=folder,
            web_enabled=False,
            topic_disable_leader=True,
            value_serializer="raw",
            producer_linger=0.005,
            producer_max_batch_size=2**19,
            producer_acks=1,
            stream_buffer_maxsize=16384,
            broker_max_poll_records=1024,
        )
        results = app.topic(writes)

        async def forward(stream: Any) -> None:
            async for value in stream:
                async with session.post(url, data=value, headers=JSON) as response:
                    await results.send(value=await response.read())

        app.agent(app.topic(reads), concurrency=int(calls))(forward)
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
            await app.start()
            await app.wait_until_stopped()

    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(main(folder))


if __name__ == "__main__":
    run_faust(*sys.argv[2:])
