import asyncio
import random

import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from inferbus.kafka import batches
from inferbus.kafka.stream import LARGE, AnswerReader


async def read_all(draw, data, sizes):
    async def feed():
        at = 0
        while at < len(data):
            size = draw.choice([1, 2, LARGE - 1, LARGE, draw.randint(1, 3 * LARGE)])
            reader.feed_data(data[at : (at := at + size)])
            if draw.random() < 0.7:
                await asyncio.sleep(0)
        reader.feed_eof()

    reader, feeding = AnswerReader(), asyncio.create_task(feed())
    try:
        return [await reader.readexactly(size) for size in sizes]
    finally:
        await feeding


def test_answers_are_read_whole_however_they_are_cut_and_never_if_they_end_early():
    draw = random.Random(1)
    for _ in range(100):
        answers = [draw.randbytes(draw.choice([4, LARGE, LARGE + 1, LARGE + 2, 3 * LARGE])) for _ in range(4)]
        data, sizes = b"".join(answers), list(map(len, answers))
        assert asyncio.run(read_all(draw, data, sizes)) == answers
        with pytest.raises(asyncio.IncompleteReadError):
            asyncio.run(read_all(draw, data[: -draw.choice([1, 2, sizes[-1]])], sizes))


def test_a_batch_is_judged_by_its_checksum_as_aiokafka_would():
    draw = random.Random(2)
    for _ in range(100):
        builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**20)
        builder.append(0, 0, None, draw.randbytes(draw.randint(0, 5000)), [])
        batch, is_intact = builder.build(), draw.random() < 0.5
        if not is_intact:
            batch[draw.randrange(17, len(batch))] ^= 1 << draw.randrange(8)
        assert batches.is_intact(memoryview(batch)) == DefaultRecordBatch(bytes(batch)).validate_crc() == is_intact
