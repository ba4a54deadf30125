"""A process that imports inferbus once, and then runs each command that it is sent in a fork of itself.

A connection sends one line of JSON. It is answered with the command's process id, and later with its exit status.
The command leaves through the interpreter's ordinary exit, which a fork from `multiprocessing` would skip.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
from importlib import import_module
from pathlib import Path

# None of these may start a thread, which a fork would lose.
PRELOADED = (
    "inferbus.cli.main",
    "inferbus.client",
    "inferbus_batch.score",
    "inferbus_forwarder.service",
    "inferbus_gateway.service",
    "inferbus_stage.service",
    "anyio._backends._asyncio",
    "httpcore",
    "rich.table",
)


def serve(listener):
    """Returns only in a fork, with the order that it is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that watchers need no reaping
    while True:
        connection, _ = listener.accept()
        with connection:
            if os.fork():
                continue
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with connection.makefile() as lines:
                order = json.loads(lines.readline())
            if pid := os.fork():
                watch(pid, connection)
            os.setsid()
            connection.sendall(b"%d\n" % os.getpid())
            return order


def watch(pid, connection):
    """Reports the command's exit status, and kills the command if the test goes away first."""

    def tether():
        connection.recv(1)
        os.kill(pid, signal.SIGKILL)

    try:
        threading.Thread(target=tether).start()
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run(arguments, env, cwd, stdout, stderr):
    """Does what `python -m inferbus` would do."""
    for descriptor, path in ((1, stdout), (2, stderr)):
        with Path(path).open("a") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0], sys.argv[1:] = str(Path.cwd()), arguments
    runpy.run_module("inferbus", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for name in PRELOADED:
        import_module(name)
    assert threading.active_count() == 1
    gc.freeze()  # or each fork would copy every page that its collector visits
    run(**serve(socket.socket(fileno=int(sys.argv[1]))))
