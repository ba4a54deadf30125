import asyncio
from random import Random

from msgspec import Raw

from inferbus.errors import StreamError
from inferbus.requester.streams import Stream
from inferbus_schemas.chunks import Chunk


def chunks_of(call, is_whole):
    events = [Raw(b"%b%d" % (call.encode(), number)) for number in range(6)]
    ends = None, None, "whole" if is_whole else "broken"
    return [Chunk("id", call, 2 * n, events[2 * n : 2 * n + 2], end) for n, end in enumerate(ends)]


async def read(chunks, dice, may_hold=lambda _: True):
    """Returns the events that a reader gets, and whether it is told that they are all."""
    stream, outcome, seen = Stream("id", may_hold), asyncio.Future(), []

    async def deliver():
        for chunk in chunks:
            stream.hear(chunk)
            await asyncio.sleep(dice.choice([0, 0.1]))
        outcome.set_result(None)

    delivery = asyncio.create_task(deliver())
    try:
        async for events in stream.events(outcome):
            seen += events
            await asyncio.sleep(dice.choice([0, 0, 0.3]))
    except StreamError:
        return seen, False
    finally:
        await delivery
    return seen, True


def test_a_reader_gets_one_calls_events_in_order_or_an_error_whatever_is_lost_repeated_or_mixed(sim):
    dice, endings = Random(1), set()
    for _ in range(1000):
        calls = [chunks_of(name, dice.random() < 0.7) for name in "ab"[: dice.randint(1, 2)]]
        calls = [[each for each in call for _ in range(dice.choice([0, 1, 1, 1, 1, 2]))] for call in calls]
        turns = [number for number, call in enumerate(calls) for _ in call]
        if dice.random() < 0.5:
            dice.shuffle(turns)
        seen, is_all = sim.run(read([calls[number].pop(0) for number in turns], dice))
        assert seen == [b"%c%d" % (seen[0][0], number) for number in range(len(seen))]
        assert len(seen) in (0, 6) if is_all else seen
        endings.add((len(seen), is_all))
    assert endings >= {(0, True), (6, True), (2, False), (6, False)}


def test_a_reader_that_falls_too_far_behind_is_told_so_and_nothing_more_is_kept_for_it(sim):
    async def fall_behind():
        stream, (first, *rest) = Stream("id", lambda size: size <= 5), chunks_of("a", True)
        stream.hear(first)
        events = stream.events(asyncio.Future())
        await anext(events)
        for chunk in rest:
            stream.hear(chunk)
        return await asyncio.gather(anext(events), return_exceptions=True)

    assert "read too slowly" in str(sim.run(fall_behind())[0])
