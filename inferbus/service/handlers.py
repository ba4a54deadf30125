"""Composes a step's handler from its format and its flow."""

from collections.abc import Callable, Mapping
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
from inferbus.formats.native import Native, read_trail
from inferbus.hooks.events import HookEvents
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas, codec_class, subjects_of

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
) -> StageHandler:
    owner, pipeline, model = config.owner(step.model), config.pipelines.get(step.model), config.models.get(step.model)
    native, flow = native_format(config, step), Flow(step.model, owner)
    protocol = Unsent(step.stage, step.settings) if step.forks else protocols[step.stage]
    format = DIALECTS[model.dialect](native, model, protocol) if model else native.as_format()
    index, entrance, topics = flow.names.index(step.stage), Entrance(flow, owner.source, schemas), native.topics
    late_answers: LateAnswers = "deliver"
    if pipeline:
        late_answers = "mark" if (pipeline.stages[index].drop or pipeline.drop) == "never" else "drop"
    reshapes = format.unwrap, None if index or flow.starts_as_is else entrance.enter_request
    decoder = Decoder(
        protocol,
        topics,
        deadline=owner.deadline,
        callbacks=owner.allow.callbacks if model or "callback" in topics.hook_names else None,
        has_store=must_store is not None,
        read_headers=read_trail if index else format.read_headers,
        reshapes=[reshape for reshape in reshapes if reshape],
        read_event=entrance.enter_event if step.source else None,
    )
    follow_ups = [flat_rows(native, topics.rows)] if topics.rows else []
    follow_ups += [HookEvents(native, format, owner.hooks).writes] if topics.hooks else []
    emit = Emitter(flow, entrance, native, schemas).writes if flow.rules else None
    return StageHandler(
        decoder,
        Encoder(native, format, follow_ups, emit),
        flow,
        index,
        topic_of=topics.stage,
        late_answers=late_answers,
        must_store=must_store if format.stores_outputs else None,
    )
