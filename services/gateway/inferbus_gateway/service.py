"""Runs the gateway until it is told to stop."""

import asyncio
import logging
import resource
from contextlib import AsyncExitStack, suppress

from inferbus.config.changes import check_gateway_may_change
from inferbus.config.watch import ConfigWatcher
from inferbus.errors import InferbusError
from inferbus.kafka.connect import open_client
from inferbus.kafka.probe import Probe
from inferbus.requester.requester import open_requester
from inferbus.runtime.loop import collect_garbage_rarely, stop_on_signal
from inferbus.runtime.supervisor import say_started
from inferbus.telemetry.logs import set_up_logging
from inferbus.worker.endpoints import OwnAnswers, serve_endpoints
from inferbus_gateway.gateway import Gateway
from inferbus_gateway.routes import ROUTES
from inferbus_gateway.server import Server
from inferbus_gateway.tokens import Tokens

log = logging.getLogger(__name__)

SPARE_FILES = 1000


async def run_gateway(watcher: ConfigWatcher) -> None:
    config = watcher.snapshot.config
    settings, kafka = config.gateway, config.kafka
    settings.check_is_guarded()
    tokens = Tokens(settings.tokens_file) if settings.tokens_file else None
    _allow_open_files(settings.max_waiting + SPARE_FILES)
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        enter = stack.enter_async_context
        requester = await enter(open_requester(config, "inferbus-gateway", fail_fast=True))
        probe = Probe(await enter(open_client(kafka)))
        gateway = Gateway(config, requester, probe, tokens.count_names if tokens else lambda: 1)
        for work in (
            gateway.directory.keep_looking(),
            gateway.directory.keep_sweeping(),
            gateway.batches.keep_reading(),
            _follow_config(watcher, gateway),
            *([tokens.keep_fresh()] if tokens else []),
        ):
            stack.callback(tasks.create_task(work).cancel)
        stop = stop_on_signal()
        if settings.http_port is not None:
            await enter(serve_endpoints(OwnAnswers(gateway.directory), settings.http_host, settings.http_port))
        url = await enter(Server(gateway, ROUTES, tokens).listening())
        log.info("the API, the console and health are at %s", url)
        say_started()
        collect_garbage_rarely()
        await stop.wait()
    log.info("stopped")


async def _follow_config(watcher: ConfigWatcher, gateway: Gateway) -> None:
    async for snapshot in watcher.changes():
        config = snapshot.config
        try:
            check_gateway_may_change(gateway.directory.config, config)
            gateway.use(config)
        except InferbusError as error:
            log.error("the changed config is refused, and the old one goes on: %s", error)
        else:
            set_up_logging(config.log, "gateway")
            _allow_open_files(config.gateway.max_waiting + SPARE_FILES)
            log.info("read the config again")


def _allow_open_files(wanted: int) -> None:
    """Raises the limit on open files, since each caller is one and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))
    if 0 <= (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < wanted:
        log.warning("this process may open only %d files; raise that limit, or lower gateway.max_waiting", allowed)
