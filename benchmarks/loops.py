"""Hand-written forwarders to compare with: `loops KIND BOOTSTRAP GROUP IN OUT URL CONCURRENCY BATCH`.

- `floor` is aiokafka and aiohttp with no guarantees. It commits on a timer, checks nothing, retries
  nothing, and writes each bare reply with `send`, under its request's key and headers.
- `tuned` is the floor with `send_batch`, and with rows spliced as text and never parsed. It hashes no key.
- `plain` is the loop that teams write first, on httpx.
"""

import asyncio
import gc
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import aiohttp
import httpx
import msgspec
import orjson
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord

Records = list[ConsumerRecord]

JSON = {"content-type": "application/json"}
ROWS = msgspec.json.Decoder(dict[str, list[msgspec.Raw]])


@dataclass
class Loop:
    consumer: AIOKafkaConsumer
    producer: AIOKafkaProducer
    topic: str
    url: str
    calls: int
    size: int

    async def floor(self) -> None:
        async def serve(session: aiohttp.ClientSession, records: Records) -> None:
            if self.size == 1:
                replies = [await self._post(session, records[0].value)]
            else:
                body = orjson.dumps({"instances": [orjson.loads(each.value)["instances"][0] for each in records]})
                predictions = orjson.loads(await self._post(session, body))["predictions"]
                replies = [orjson.dumps({"predictions": [row]}) for row in predictions]
            for record, reply in zip(records, replies, strict=False):
                await self.producer.send(self.topic, reply, record.key, headers=list(record.headers))

        await self._feed(serve)

    async def tuned(self) -> None:
        filling, filled = self.producer.create_batch(), asyncio.Event()

        async def serve(session: aiohttp.ClientSession, records: Records) -> None:
            body = msgspec.json.encode({"instances": [ROWS.decode(each.value)["instances"][0] for each in records]})
            for record, row in zip(records, ROWS.decode(await self._post(session, body))["predictions"], strict=False):
                value = b'{"predictions":[%b]}' % bytes(row)
                while not filling.append(key=record.key, value=value, timestamp=None, headers=list(record.headers)):
                    filled.set()
                    await asyncio.sleep(0.001)
            filled.set()

        async def write() -> None:
            nonlocal filling
            while await filled.wait():
                filled.clear()
                full, filling = filling, self.producer.create_batch()
                await (await self.producer.send_batch(full, self.topic, partition=0))

        await asyncio.gather(self._feed(serve), write())

    async def plain(self) -> None:
        async def work(client: httpx.AsyncClient) -> None:
            async for record in self.consumer:
                response = await client.post(self.url, content=record.value, headers=JSON)
                await self.producer.send(self.topic, response.content, record.key, headers=list(record.headers))

        async with httpx.AsyncClient(trust_env=False) as client:
            await asyncio.gather(*(work(client) for _ in range(self.calls)))

    async def _post(self, session: aiohttp.ClientSession, body: bytes) -> bytes:
        return await (await session.post(self.url, data=body, headers=JSON)).read()

    async def _feed(self, serve: Callable[[aiohttp.ClientSession, Records], Awaitable[None]]) -> None:
        batches: asyncio.Queue[Records] = asyncio.Queue(max(2 * self.calls, 512 // self.size))

        async def work() -> None:
            while True:
                await serve(session, await batches.get())

        connector, cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        async with (
            aiohttp.ClientSession(connector=connector, cookie_jar=cookies, timeout=aiohttp.ClientTimeout()) as session,
            asyncio.TaskGroup() as tasks,
        ):
            for _ in range(self.calls):
                tasks.create_task(work())
            while True:
                for records in (await self.consumer.getmany(timeout_ms=100, max_records=512)).values():
                    for start in range(0, len(records), self.size):
                        await batches.put(records[start : start + self.size])


async def main(kind: str, bootstrap: str, group: str, reads: str, writes: str, url: str, calls: str, size: str) -> None:
    async with (
        AIOKafkaConsumer(reads, bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest") as consumer,
        AIOKafkaProducer(bootstrap_servers=bootstrap, max_batch_size=2**19) as producer,
    ):
        gc.freeze()
        gc.set_threshold(20_000)
        await getattr(Loop(consumer, producer, writes, url, int(calls), int(size)), kind)()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
