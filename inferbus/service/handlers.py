"""Composes a step's handler from its format and its flow."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from inferbus.branches.unsent import Unsent
from inferbus.config import Config
from inferbus.config.steps import Step
from inferbus.flow.emitter import Emitter
from inferbus.flow.entrance import Entrance
from inferbus.flow.flow import Flow
from inferbus.flow.handler import LateAnswers, StageHandler
from inferbus.formats.decoder import Decoder
from inferbus.formats.dialects import DIALECTS
from inferbus.formats.encoder import Encoder
from inferbus.formats.flat_rows import flat_rows
from inferbus.formats.format import Format
from inferbus.formats.native import Native, read_trail
from inferbus.hooks.events import HookEvents
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas, codec_class, subjects_of
from inferbus.variants.shadow import ShadowHandler
from inferbus.variants.traffic import Traffic
from inferbus_schemas.result import label_of

if TYPE_CHECKING:
    from inferbus.registry.backend import RegistryBackend


def native_format(config: Config, step: Step) -> Native:
    keep_partition = step.settings.ordering == "partition"
    return Native(step.model, step.stage, config.topics(step.model), keep_partition=keep_partition)


def registry_backend(config: Config, name: str, schemas: Schemas) -> "RegistryBackend | None":
    """None if the name has no use for one. Raises if it lacks the extra, or if a schema's file is wrong."""
    owner = config.owner(name)
    subjects = [subject for emit in owner.emit for subject in subjects_of(emit) if subject]
    if not (subjects or (owner.source and owner.source.needs_registry)):
        return None
    from inferbus.registry.backend import RegistryBackend  # httpx is slow to import
    from inferbus.registry.client import Registry

    formats = (owner.source.format, owner.source.key_format) if owner.source else ()
    for kind in {subject.kind for subject in subjects} | ({"AVRO", "PROTOBUF"} & {each.upper() for each in formats}):
        codec_class(kind)
    return RegistryBackend(Registry(config.schema_registry), schemas, subjects)


def stage_handler(
    config: Config,
    step: Step,
    protocols: Mapping[str, ModelProtocol],
    schemas: Schemas,
    must_store: Callable[[bytes | None], bool] | None,
    *,
    prepares: bool = True,
) -> StageHandler:
    owner, pipeline = config.owner(step.model), config.pipelines.get(step.model)
    native, flow = native_format(config, step), Flow(step.model, owner)
    protocol = Unsent(step.stage, step.settings) if step.forks else protocols[step.stage]
    format, index, topics = _format_of(config, native, protocol), flow.names.index(step.stage), native.topics
    late_answers: LateAnswers = "deliver"
    if pipeline:
        late_answers = "mark" if (pipeline.stages[index].drop or pipeline.drop) == "never" else "drop"
    decoder = _decoder(config, step, protocol, flow, schemas, has_store=bool(must_store), prepares=prepares)
    follow_ups = [flat_rows(native, topics.rows)] if topics.rows else []
    follow_ups += [HookEvents(native, format, owner.hooks).writes] if topics.hooks else []
    emit = Emitter(flow, Entrance(flow, owner.source, schemas), native, schemas).writes if flow.rules else None
    return StageHandler(
        decoder,
        Encoder(native, format, follow_ups, emit),
        flow,
        index,
        topic_of=topics.stage,
        late_answers=late_answers,
        must_store=must_store if format.stores_outputs else None,
    )


def shadow_handler(
    config: Config,
    step: Step,
    protocols: Mapping[str, ModelProtocol],
    schemas: Schemas,
    must_store: Callable[[bytes | None], bool] | None,
    name: str,
    traffic: Traffic,
) -> ShadowHandler:
    main, flow, topics = protocols[step.stage], Flow(step.model, config.owner(step.model)), config.topics(step.model)
    own_topics = replace(topics, results=topics.shadow, has_all_results=True)
    native = Native(step.model, step.stage, own_topics, keep_partition=False)
    return ShadowHandler(
        name,
        traffic,
        protocols[label_of(step.stage, name)],
        main,
        _decoder(config, step, main, flow, schemas, has_store=bool(must_store), prepares=False),
        Encoder(native, replace(native.as_format(), dead_letters=()), []),
        flow,
        flow.names.index(step.stage),
        topic_of=topics.stage,
        late_answers="deliver",
        must_store=must_store,
    )


def _format_of(config: Config, native: Native, protocol: ModelProtocol) -> Format:
    model = config.models.get(native.model)
    return DIALECTS[model.dialect](native, model, protocol) if model else native.as_format()


def _decoder(
    config: Config,
    step: Step,
    protocol: ModelProtocol,
    flow: Flow,
    schemas: Schemas,
    *,
    has_store: bool,
    prepares: bool,
) -> Decoder:
    owner, topics, format = (
        config.owner(step.model),
        config.topics(step.model),
        _format_of(config, native_format(config, step), protocol),
    )
    is_later, entrance = step.stage != flow.names[0], Entrance(flow, owner.source, schemas)
    reshapes = format.unwrap, None if is_later or flow.starts_as_is else entrance.enter_request
    return Decoder(
        protocol,
        topics,
        deadline=owner.deadline,
        callbacks=owner.allow.callbacks if step.model in config.models or "callback" in topics.hook_names else None,
        has_store=has_store,
        read_headers=read_trail if is_later else format.read_headers,
        reshapes=[reshape for reshape in reshapes if reshape],
        read_event=entrance.enter_event if step.source else None,
        prepares=prepares,
    )
