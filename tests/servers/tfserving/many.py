"""Many stand-ins in one process, whose versions take a set time to load and hold no model: `many COUNT LOAD_SECONDS`.

Prints their ports as JSON, and then a line for each reload. A version folder that holds `corrupt` fails to load.
"""

import asyncio
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import grpc

from inferbus_reloader.stubs import skip_tensorflow

skip_tensorflow()

from tests.servers.tfserving.apis import Grpc  # noqa: E402
from tests.servers.tfserving.core import Core  # noqa: E402


class Logged(Core):
    async def reload(self, config):
        labels = sorted(
            f"{m.name}:{k}={v}" for m in config.model_config_list.config for k, v in m.version_labels.items()
        )
        print(f"reload {self.port} {time.time()} {','.join(labels)}", flush=True)
        await super().reload(config)


async def main(count, load_seconds, poll_seconds=1.0, pem=None, retries=0):
    async def load(path):
        await asyncio.sleep(float(load_seconds))
        if (path / "corrupt").exists():
            raise ValueError("it is not a SavedModel")
        return SimpleNamespace(signature_defs={})

    cores, servers = [Logged(load, float(poll_seconds), False, int(retries)) for _ in range(int(count))], []
    for core in cores:
        servers.append(server := grpc.aio.server())
        Grpc(core).add_to(server)
        if pem:
            credentials = grpc.ssl_server_credentials([(Path(pem).read_bytes(),) * 2])
            core.port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            core.port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
    print("ports", json.dumps([core.port for core in cores]), flush=True)
    await asyncio.gather(*(core.poll_disk() for core in cores))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
