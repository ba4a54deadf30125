"""Composes a step's handler from its format and its flow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from inferbus.config import Config, ModelSettings
from inferbus.config.steps import Step
from inferbus.hooks.events import HookEvents
from inferbus.payload.store import PayloadStore
from inferbus.protocols.base import ModelProtocol
from inferbus.registry.schemas import Schemas
from inferbus.step.emitter import Emitter
from inferbus.step.flow import Flow
from inferbus.step.formats.decoder import Decoder
from inferbus.step.formats.dialects import DIALECTS
from inferbus.step.formats.encoder import Encoder
from inferbus.step.formats.flat_rows import flat_rows
from inferbus.step.formats.hops import Hops
from inferbus.step.formats.native import Native
from inferbus.step.formats.usage import UsageLog
from inferbus.step.handler import LateAnswers, StageHandler
from inferbus.step.input import InputMapper
from inferbus.step.plain_events import PlainEventHandler, ShortWay, plain_rule
from inferbus.step.shadow import Shadow, ShadowHandler
from inferbus.step.turns import KeyTurns
from inferbus.worker.backends import protocol_for_records


def native_format(config: Config, step: Step) -> Native:
    keep_partition = step.settings.ordering == "partition"
    return Native(step.model, step.stage, config.topics(step.model), keep_partition=keep_partition)


@dataclass
class HandlerBuilder:
    config: Config
    step: Step
    flow: Flow
    protocols: Mapping[str, ModelProtocol]
    schemas: Schemas
    store: PayloadStore | None

    def __post_init__(self) -> None:
        config, step, flow = self.config, self.step, self.flow
        self._owner, self._pipeline = config.owner(step.model), config.pipelines.get(step.model)
        self._index, self._native = flow.names.index(step.stage), native_format(config, step)
        self._protocol, model = protocol_for_records(step, self.protocols), config.models.get(step.model)
        self._format = (
            DIALECTS[model.dialect](self._native, model, self._protocol) if model else self._native.as_format()
        )
        self.mapper = InputMapper(flow, self._owner.source, self.schemas)
        self._by_reference = self._owner.dead_letters == "reference"
        self.usage_log = UsageLog(self._native) if config.counts_tokens(step.model) else None
        self._must_store = self.store.is_needed_for if self.store else None
        following, in_order = flow.names[self._index + 1 :], bool(self._pipeline and self._pipeline.keeps_order)
        self._hops = Hops(self._native, next(iter(following), None), in_order=in_order, carry_to_end=flow.carry_to_end)

    def for_step(self, turns: KeyTurns | None, *, prepares: bool) -> StageHandler:
        native, format, topics, pipeline = self._native, self._format, self._native.topics, self._pipeline
        late_answers: LateAnswers = "deliver"
        if pipeline:
            late_answers = "mark" if (pipeline.stages[self._index].drop or pipeline.drop) == "never" else "drop"
        follow_ups = [flat_rows(native, topics.rows)] if topics.rows else []
        follow_ups += [HookEvents(native, format, self._owner.hooks).writes] if topics.hooks else []
        source = turns.source if turns else None
        follow_ups += [self.usage_log.writes] if self.usage_log else []
        emit = Emitter(self.flow, self.mapper, native, self.schemas, source) if self.flow.rules else None
        in_order, hops = self.step.settings.ordering != "none", self._hops if pipeline else None
        handler: Callable[..., StageHandler] = StageHandler
        if isinstance(self._owner, ModelSettings) and prepares and turns and not (follow_ups or self._must_store):
            rule = plain_rule(self._owner, self.flow)
            way = rule and ShortWay(self._owner, rule, self._protocol, self.mapper, self.schemas)
            handler = partial(PlainEventHandler, way) if way else handler
        return handler(
            self.decoder(prepares=prepares),
            Encoder(native, format, follow_ups, emit, hops, in_order=in_order, by_reference=self._by_reference),
            self.flow,
            self._index,
            late_answers=late_answers,
            must_store=self._must_store if format.stores_outputs else None,
            turns=turns,
        )

    def for_shadow(self, shadow: Shadow) -> ShadowHandler:
        topics = self._native.topics
        self.mapper = InputMapper(self.flow, self._owner.source, self.schemas, shadow.name)
        own_topics = replace(topics, results=topics.shadow, has_all_results=True)
        native = Native(self.step.model, self.step.stage, own_topics, keep_partition=False)
        return ShadowHandler(
            shadow,
            self.decoder(prepares=False),
            Encoder(native, replace(native.as_format(), dead_letters=()), [], by_reference=self._by_reference),
            self.flow,
            self._index,
            late_answers="deliver",
            must_store=self._must_store,
        )

    def decoder(self, *, prepares: bool) -> Decoder:
        topics, is_later = self._native.topics, self._index > 0
        reshapes = self._format.unwrap, None if is_later or self.flow.starts_as_is else self.mapper.enter_request
        return Decoder(
            self._protocol,
            topics,
            deadline=self._owner.deadline,
            trusts_event_times=bool(self.step.source and self.step.source.deadline_from == "timestamp"),
            callbacks=self._owner.allow.callbacks if not self._pipeline or "callback" in topics.hook_names else None,
            has_store=bool(self.store),
            read_headers=self._hops.read if is_later else self._format.read_headers,
            reshapes=[reshape for reshape in reshapes if reshape],
            read_event=self.mapper.enter_event if self.step.source else None,
            prepares=prepares,
        )
