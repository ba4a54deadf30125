import subprocess
import sys

STUBBORN = """
import asyncio, contextlib, signal
from inferbus.runtime import loop

async def main():
    signal.raise_signal(signal.SIGTERM)
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(600)
    await asyncio.sleep(600)

signal.signal(signal.SIGTERM, signal.default_int_handler)
loop.CLEAN_UP_TIMEOUT = 0.1
try:
    loop.run(main())
except KeyboardInterrupt:
    print("interrupted")
"""


def test_an_interrupt_ends_a_command_that_swallows_its_cancellation():
    done = subprocess.run([sys.executable, "-c", STUBBORN], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")


SERVICE = """
import asyncio, gc, weakref
from inferbus.runtime import loop

class Client:
    pass

async def main():
    loop.collect_garbage_rarely()
    for _ in range(2):
        client, freed = Client(), asyncio.Event()
        client.cycle = client
        weakref.finalize(client, freed.set)
        gc.collect()  # as it has lived through, by the time it is closed
        del client
        await asyncio.wait_for(freed.wait(), 20)
        print("freed")

loop.FULL_COLLECTION_INTERVAL = 0.05
loop.run(main())
"""


def test_a_service_frees_an_old_cycle_however_little_it_allocates():
    done = subprocess.run([sys.executable, "-c", SERVICE], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("freed\nfreed\n", "")
