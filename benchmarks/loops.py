"""Two hand-written forwarders to compare with: `loops KIND BOOTSTRAP GROUP IN OUT URL CONCURRENCY BATCH`.

`floor` is the least that aiokafka and aiohttp can do. It has no guarantees: it commits on a timer,
checks nothing, retries nothing and writes the bare reply. `plain` is the loop that teams write first.
"""

import asyncio
import gc
import sys

import aiohttp
import httpx
import msgspec
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

JSON = {"content-type": "application/json"}
ROWS = msgspec.json.Decoder(dict[str, list[msgspec.Raw]])


async def floor(
    consumer: AIOKafkaConsumer, producer: AIOKafkaProducer, topic: str, url: str, calls: int, size: int
) -> None:
    batches: asyncio.Queue[list[bytes]] = asyncio.Queue(max(2 * calls, 512 // size))

    async def work(session: aiohttp.ClientSession) -> None:
        while True:
            values = await batches.get()
            if size == 1:
                async with session.post(url, data=values[0], headers=JSON) as response:
                    await producer.send(topic, await response.read(), partition=0)
                continue
            body = msgspec.json.encode({"instances": [ROWS.decode(value)["instances"][0] for value in values]})
            async with session.post(url, data=body, headers=JSON) as response:
                predictions = ROWS.decode(await response.read())["predictions"]
            for prediction in predictions[: len(values)]:
                if not filling[0].append(key=None, value=b'{"predictions":[%b]}' % bytes(prediction), timestamp=None):
                    raise RuntimeError("the producer's batch is too small")
            filled.set()

    async def write() -> None:
        while True:
            await filled.wait()
            filled.clear()
            full, filling[0] = filling[0], producer.create_batch()
            await (await producer.send_batch(full, topic, partition=0))

    filling, filled = [producer.create_batch()], asyncio.Event()
    connector, cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
    async with (
        aiohttp.ClientSession(connector=connector, cookie_jar=cookies, timeout=aiohttp.ClientTimeout()) as session,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(write())
        for _ in range(calls):
            tasks.create_task(work(session))
        while True:
            for records in (await consumer.getmany(timeout_ms=100, max_records=512)).values():
                for start in range(0, len(records), size):
                    await batches.put([record.value for record in records[start : start + size]])


async def plain(
    consumer: AIOKafkaConsumer, producer: AIOKafkaProducer, topic: str, url: str, calls: int, _: int
) -> None:
    async def work(client: httpx.AsyncClient) -> None:
        async for record in consumer:
            response = await client.post(url, content=record.value, headers=JSON)
            await producer.send(topic, response.content)

    async with httpx.AsyncClient(trust_env=False) as client:
        await asyncio.gather(*(work(client) for _ in range(calls)))


async def main(kind: str, bootstrap: str, group: str, reads: str, writes: str, url: str, calls: str, size: str) -> None:
    async with (
        AIOKafkaConsumer(reads, bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest") as consumer,
        AIOKafkaProducer(bootstrap_servers=bootstrap, max_batch_size=2**19) as producer,
    ):
        gc.freeze()
        gc.set_threshold(20_000)
        await {"floor": floor, "plain": plain}[kind](consumer, producer, writes, url, int(calls), int(size))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
