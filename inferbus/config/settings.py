"""The top of `inferbus.yaml`. Descriptions of keys are the flags' help and the reference page."""

import re
from typing import Literal, Self

from pydantic import Field, FilePath, PrivateAttr, field_validator, model_validator

from inferbus.config.batches import BatchesSettings
from inferbus.config.events import RegistrySettings
from inferbus.config.forwarder import ModelSettings
from inferbus.config.gateway import GatewaySettings
from inferbus.config.own import OWN_TOPICS
from inferbus.config.payloads import PayloadSettings
from inferbus.config.pipeline import PipelineSettings
from inferbus.config.reloader import ReloaderSettings
from inferbus.config.security import KafkaTlsSettings, Protocol, SaslSettings
from inferbus.config.stage import branches_of, variants_of
from inferbus.config.step import StepSettings
from inferbus.config.topics import Topics, as_laid_out, models_of, topics_for
from inferbus.config.values import Count, Duration, HttpUrl, Name, PositiveDuration, Section, Size, check_name, key
from inferbus.errors import ConfigError
from inferbus_schemas.control import Layout

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"


class KafkaSettings(Section):
    bootstrap: str | None = key(None, f"Brokers, as `host:port,host:port`. Unset means `{DEFAULT_BOOTSTRAP}`.")
    properties: FilePath | None = key(None, "A client.properties file with the brokers and credentials.")
    security_protocol: Protocol | None = key(None, "Unset means what `tls` and `sasl` call for, or PLAINTEXT.")
    tls: KafkaTlsSettings = KafkaTlsSettings()
    sasl: SaslSettings = SaslSettings()
    prefix: Name = key("inferbus", "The first part of every default topic and group name.")
    partitions: Count = key(4, "Partitions of a topic that inferbus creates.")
    replication_factor: Count | None = key(None, "Replicas of such a topic. Unset means the broker's default.")
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = key("none", "Codec for what is written.")
    connect_timeout: PositiveDuration = key("10s", "How long to try the brokers at start.")
    request_timeout: PositiveDuration = key("15s", "How long a broker may take to answer. Event Hubs wants over 20s.")
    max_request_bytes: Size | None = key(
        None, "The most that the brokers take in one request, such as 1046528 on Event Hubs. Unset means 100MB."
    )
    client_id: str = key("inferbus", "The name that brokers log, and match their quotas against.")
    session_timeout: PositiveDuration = key("10s", "How soon a dead replica's partitions move to another.")
    commit_interval: PositiveDuration = key("250ms", "Time between commits. A crash repeats about this much.")
    transaction_interval: Duration = key("50ms", "With exactly-once, the least time between transactions.")

    @field_validator("bootstrap", mode="before")
    @classmethod
    def _brokers(cls, value: object) -> object:
        if value is None:
            return None
        brokers = [str(item).strip() for item in (value if isinstance(value, list) else str(value).split(","))]
        for broker in brokers:
            match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::(\d+))?", broker)
            if not match or int(match[1] or 0) > 65535:
                raise ValueError("give each broker as host:port, with no scheme, such as localhost:9092")
        return ",".join(brokers)

    @field_validator("security_protocol", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value and str(value).upper()

    @field_validator("max_request_bytes")
    @classmethod
    def _room_for_an_error(cls, value: int | None) -> int | None:
        if value and value < 16 * 2**10:
            raise ValueError("give at least 16KiB, or not even an error could be written")
        return value

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if self.protocol.startswith("SASL") and self.sasl.lacking:
            raise ValueError(f"{self.sasl.mechanism} needs these under kafka.sasl: {self.sasl.lacking}")
        return self

    @property
    def protocol(self) -> Protocol:
        # A password is sent in the clear only to those who ask for SASL_PLAINTEXT.
        implied: Protocol = "SSL" if self.tls.model_dump(exclude_defaults=True) else "PLAINTEXT"
        return self.security_protocol or ("SASL_SSL" if self.sasl.model_dump(exclude_defaults=True) else implied)

    @property
    def servers(self) -> str:
        return self.bootstrap or DEFAULT_BOOTSTRAP


class LogSettings(Section):
    format: Literal["text", "json"] = key("text", "How log lines are written to standard error.")
    level: Literal["debug", "info", "warning", "error"] = key("info", "The least severe level that is logged.")


class TracingSettings(Section):
    enabled: bool = key(
        False, "Send OpenTelemetry traces. It needs the `otel` extra, and reads the `OTEL_*` variables."
    )
    endpoint: HttpUrl | None = key(None, "An OTLP/HTTP collector. Unset means those variables', or port 4318 here.")


class Config(Section):
    kafka: KafkaSettings = KafkaSettings()
    log: LogSettings = LogSettings()
    payloads: PayloadSettings = PayloadSettings()
    schema_registry: RegistrySettings = RegistrySettings()
    tracing: TracingSettings = TracingSettings()
    reloader: ReloaderSettings = ReloaderSettings()
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    pipelines: dict[Name, PipelineSettings] = Field(default_factory=dict)
    gateway: GatewaySettings = GatewaySettings()
    batches: BatchesSettings = BatchesSettings()
    watch: bool = key(True, "Whether services take a change of this file by themselves. If not, they wait for SIGHUP.")
    _layouts: dict[str, Layout] = PrivateAttr(default_factory=dict)

    def topics(self, name: str) -> Topics:
        """Returns a name's topics.

        A name that the config does not hold gets the default topics, unless its layout is known.
        """
        try:
            stem = f"{self.kafka.prefix}.{check_name(name)}"
        except ValueError as error:
            raise ConfigError(str(error)) from None
        owner = self.models.get(name) or self.pipelines.get(name)
        topics = topics_for(name, stem, owner)
        return as_laid_out(topics, self._layouts[name]) if name in self._layouts and not owner else topics

    def owner(self, name: str) -> ModelSettings | PipelineSettings:
        """Returns the model or the pipeline of that name."""
        return self.models.get(name) or self.pipelines[name]

    def knows(self, name: str) -> bool:
        """Whether the name's topics are more than a guess."""
        return name in self.models or name in self.pipelines or name in self._layouts

    def knowing(self, name: str, layout: Layout | None) -> Self:
        """Returns a copy that knows the topics that a name's service says it has."""
        copy = self.model_copy()
        copy._layouts = self._layouts | ({name: layout} if layout else {})
        return copy

    def in_place_of(self, old: Self) -> Self:
        """Returns a copy that knows the layouts which an older config has come to know."""
        copy = self.model_copy()
        copy._layouts = old._layouts
        return copy

    def counts_tokens(self, name: str) -> bool:
        """Says whether any of the name's models, branches or variants is a language model."""

        def is_one(settings: StepSettings) -> bool:
            inner = *branches_of(settings), *variants_of(settings).values()
            return settings.protocol == "openai" or any(map(is_one, inner))

        return any(map(is_one, self.pipelines[name].stages if name in self.pipelines else [self.models[name]]))

    def first_step(self, name: str) -> StepSettings | None:
        """Returns the step that reads a name's requests, if the config holds it."""
        return self.pipelines[name].stages[0] if name in self.pipelines else self.models.get(name)

    def dialect(self, name: str, among: tuple[str, ...]) -> str:
        """Returns a name's dialect, for tools that read only some dialects' results."""
        dialect = self.models[name].dialect if name in self.models else "native"
        if dialect not in among:
            raise ConfigError(f"{name} answers in the `{dialect}` dialect; read its results with `inferbus tail`")
        return dialect

    @model_validator(mode="after")
    def _no_loops(self) -> Self:
        for name in (*self.models, *self.pipelines):
            if name in self.models and name in self.pipelines:
                raise ValueError(f"`{name}` is both a model and a pipeline; rename one")
            own = self.topics(name)
            stages = self.pipelines[name].stages if name in self.pipelines else ()
            hops = [topic for stage in stages for topic in own.of_queues(own.stage(stage.name))]
            topics = *own.all, *hops, *(topic for topic, _ in own.hooks)
            if len(set(topics)) < len(topics):
                raise ValueError(f"the topics of {name}: give each topic a name of its own")
            ours = {*topics, *(own.own(kind) for kind, each in OWN_TOPICS.items() if each.config), own.started}
            ours.update([own.usage] if self.counts_tokens(name) else ())
            ours.update(own.shadow for variant in own.variants if variant.role == "shadow")
            for topic in (own.source, *own.emits):
                if topic in ours or (topic or "").startswith(own.hook("")):
                    raise ValueError(f"{topic} is one of {name}'s own topics; give `source` and `emit` other ones")
            if own.source in own.emits:
                raise ValueError(f"{name} would read what it writes to its source, {own.source}; emit to another topic")
        return self

    @model_validator(mode="after")
    def _keeps_credentials(self) -> Self:
        """Refuses a fleet with credentials and no `allow_addresses`.

        Whoever can announce a replica chooses its address, so the default of any private one is too wide.
        """
        for name, owner in (self.models | self.pipelines).items() if self.reloader.allow_addresses is None else ():
            if any(each.fleet and (each.headers or each.token_file) for _, each in models_of(name, owner)):
                raise ValueError(f"{name} sends credentials to a fleet; list its replicas in reloader.allow_addresses")
        return self

    @model_validator(mode="after")
    def _has_registry(self) -> Self:
        for name, owner in () if self.schema_registry.url else (self.models | self.pipelines).items():
            writes_schemas = any(emit.has_value_schema or emit.has_key_schema for emit in owner.emit)
            if writes_schemas or (owner.source and owner.source.needs_registry):
                raise ValueError(f"{name} reads or writes records with schemas; set schema_registry.url")
        return self
