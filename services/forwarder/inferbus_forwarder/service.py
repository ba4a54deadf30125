"""Puts a forwarder together: one engine for the model, and one for each hook."""

import logging
from collections.abc import Sequence

from inferbus.config import Config
from inferbus.config.forwarder import CALLBACK
from inferbus.config.steps import ROOM_FOR_BOTH_BODIES, forwarder_step
from inferbus.config.topics import waiting_part
from inferbus.engine.ports import Observer
from inferbus.formats.dialects import DIALECTS
from inferbus.protocols import make_protocol
from inferbus.protocols.base import ModelProtocol
from inferbus.service.run import Service, open_service
from inferbus.service.wiring import Parts, native_format, step_parts
from inferbus_forwarder.announcer import Announcer
from inferbus_forwarder.hooks.callback import CallbackHook
from inferbus_forwarder.hooks.custom import CustomHook
from inferbus_forwarder.hooks.events import HookEvents
from inferbus_forwarder.hooks.handler import Hook
from inferbus_forwarder.hooks.wiring import hook_parts

log = logging.getLogger(__name__)


def forwarder_parts(config: Config, name: str, protocol: ModelProtocol, observers: Sequence[Observer] = ()) -> Parts:
    settings, step = config.models[name], forwarder_step(config, name)
    native = native_format(config, step)
    format = DIALECTS[settings.dialect](native, settings, protocol)
    events = [HookEvents(native, format, settings.hooks).writes] if native.topics.hooks else []
    return step_parts(config, step, protocol, format, follow_ups=events, observers=observers)


async def run_forwarder(config: Config, name: str) -> None:
    settings, topics = config.models[name], config.topics(name)
    protocol, announcer = make_protocol(name, settings), Announcer(name, topics.started)
    parts = forwarder_parts(config, name, protocol, [announcer] if settings.track_started else [])
    hooks: dict[str, Hook] = {hook: CustomHook(config, name, hook) for hook in settings.hooks.custom}
    if CALLBACK in dict(topics.hooks).values():
        hooks[CALLBACK] = CallbackHook(config, name)

    log.info("%s → %s (%s) → %s", topics.requests, settings.url, settings.protocol, topics.results)
    async with open_service(config) as service:
        connections = await service.add_engine(parts)
        await service.add_protocol(protocol)
        service.add_task(announcer.run(connections.writer))
        for hook_name, hook in hooks.items():
            service.on_close(hook.close)
            await _add_hook(service, config, name, hook_name, hook)
        await service.warn_if_offsets_expired(forwarder_step(config, name))
        if settings.control:
            service.add_control(topics, connections.writer)
        await service.serve(settings)


async def _add_hook(service: Service, config: Config, model: str, name: str, hook: Hook) -> None:
    topics = config.topics(model)
    optional, (waiting, group) = service.optional, topics.of_hook(waiting_part(name))
    unkept, held_up = f"what the hook {name} gives up on is not kept", "a dead host may hold up others' callbacks"
    keeps = await optional.offer(topics.hook_dead_letter(name), ROOM_FOR_BOTH_BODIES, unkept)
    sets_aside = (
        isinstance(hook, CallbackHook)
        and (hook.has_several_hosts or await optional.has(waiting))  # as an earlier config may have had
        and await optional.offer(waiting, ROOM_FOR_BOTH_BODIES, held_up)
        and await optional.may_join(waiting, group, held_up)
    )
    for parts in hook_parts(config, model, name, hook, keeps=keeps, sets_aside=sets_aside):
        await service.add_engine(parts)
