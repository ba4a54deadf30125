"""A stand-in for `tensorflow_model_server`, with its flags. It runs real SavedModels, on loopback."""

import argparse
import asyncio
from pathlib import Path

import grpc
import tensorflow as tf
from aiohttp import web
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tests.servers.tfserving.apis import Grpc, rest_app
from tests.servers.tfserving.core import Core


async def main(flags):
    async def load(path):
        servable = await asyncio.to_thread(tf.saved_model.load, str(path))
        servable.signature_defs = (
            SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
        )
        return servable

    retries = flags.max_num_load_retries, flags.load_retry_interval_micros / 1e6
    core = Core(load, flags.file_system_poll_wait_seconds, flags.allow_version_labels_for_unavailable_models, *retries)
    polling = asyncio.create_task(core.poll_disk())
    await core.reload(text_format.Parse(flags.model_config_file.read_text(), ModelServerConfig()))
    server = grpc.aio.server()
    Grpc(core).add_to(server)
    server.add_insecure_port(f"127.0.0.1:{flags.port}")
    await server.start()
    runner = web.AppRunner(rest_app(core))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", flags.rest_api_port).start()
    print(f"serving on ports {flags.port} and {flags.rest_api_port}", flush=True)
    await polling


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("--rest_api_port", type=int)
    parser.add_argument("--model_config_file", type=Path)
    parser.add_argument("--file_system_poll_wait_seconds", type=float, default=1)
    parser.add_argument("--allow_version_labels_for_unavailable_models", action="store_true")
    parser.add_argument("--max_num_load_retries", type=int, default=5)
    parser.add_argument("--load_retry_interval_micros", type=int, default=60 * 10**6)
    asyncio.run(main(parser.parse_args()))
