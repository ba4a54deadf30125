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
