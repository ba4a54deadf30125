"""The settings of a forwarder: a step, with its topics, its dialect and its hooks."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, FilePath, field_validator, model_validator

from inferbus.config.events import Emits, SourceSettings
from inferbus.config.inheritance import names_workers
from inferbus.config.step import AllowSettings, TlsSettings
from inferbus.config.values import (
    Count,
    HeaderName,
    HeaderValue,
    HttpUrl,
    ImportPath,
    Name,
    PositiveDuration,
    Section,
    check_url,
    key,
    nearest,
    parse_percent,
    secret,
)
from inferbus.config.variants import WithVariants
from inferbus_schemas.control import DEFAULT_QUEUE

Dialect = Literal["native", "mlserver", "seldon-v1", "seldon-v2", "llm-engine"]

MAX_QUEUES = 32
CALLBACK, REQUEST_LOG = "callback", "request_log"  # the hooks that are built in

_DIALECT_DEFAULTS: dict[str, dict[str, Any]] = {
    "mlserver": {"protocol": "v2", "allow": {"models": ["*"]}},
    "seldon-v1": {"protocol": "seldon"},
    "seldon-v2": {"protocol": "v2"},
    "llm-engine": {"hooks": {"attempts": 3}},
}


class TopicSettings(Section):
    requests: Name | None = key(None, "Unset means `PREFIX.NAME.requests`.")
    results: Name | None = key(None, "Unset means `PREFIX.NAME.results`.")
    dead_letter: Name | None = key(None, "Unset means `PREFIX.NAME.dead-letter`.")


class AllowReplies(Section):
    reply_topics: list[str] | None = key(
        None, "Patterns that a record's reply topic must match. Unset means `PREFIX.NAME.replies.*`."
    )
    callbacks: list[str] = key([], "URLs that a record's callback must be at or under. `*.` may start the host.")

    @field_validator("callbacks")
    @classmethod
    def _urls(cls, urls: list[str]) -> list[str]:
        return [check_url(url) for url in urls]


class ForwarderAllowSettings(AllowReplies, AllowSettings):
    pass


class CallbackSettings(Section):
    url: HttpUrl | None = key(None, "Where each result is posted, unless its request names an allowed URL.")
    username: str | None = key(None, "For basic authentication.")
    password: str | None = secret("For basic authentication.")
    token_file: FilePath | None = key(None, "A file with a bearer token. It is read again when it changes.")
    headers: dict[HeaderName, HeaderValue] = key({}, "Extra headers for every callback.")
    secret: str | None = secret("Signs each callback, in the `inferbus-signature` header.")
    tls: TlsSettings = TlsSettings()


class HookSettings(Section):
    callback: CallbackSettings = CallbackSettings()
    request_log: Name | None = key(None, "A topic that gets each request together with its result.")
    custom: dict[Name, ImportPath] = key({}, "Your own hooks: a name for each, and its function's import path.")
    concurrency: Count = key(32, "Calls of each hook at once; for callbacks, to each host.")
    timeout: PositiveDuration = key("10s", "The longest that one call of a hook may take.")
    attempts: Count = key(8, "Calls that a hook gets for one outcome.")
    backoff: PositiveDuration = key("1s", "The wait before its first retry. It doubles, up to a minute.")
    give_up_after: PositiveDuration = key("24h", "How long an event waits for an endpoint that is down.")

    @model_validator(mode="after")
    def _names(self) -> Self:
        if taken := self.custom.keys() & {CALLBACK, REQUEST_LOG}:
            raise ValueError(f"the name `{min(taken)}` is taken; give your hook another")
        return self


class MlServerSettings(Section):
    server_name: Name = key("mlserver", "The server's name in the CloudEvents headers of a reply.")


class LlmEngineSettings(Section):
    model_engine_unwrap: bool = key(True, "Send the model only `args`, if the request has them.")
    wrap_response: bool = key(True, 'Wrap the reply as `{"result": …}`.')
    serialize_results_as_string: bool = key(True, "Give that result as a JSON string.")


class QueueSettings(Section):
    priority: int = key(0, "A queue with a higher number goes first.")
    weight: Count = key(1, "Its share among the queues of its priority.")
    max_calls: Count | Annotated[str, Field(pattern=r"^\d{1,3}(\.\d+)? ?%$")] | None = key(
        None, "The most calls that it may have at once: a number, or a share of `concurrency` such as `50%`."
    )

    @field_validator("max_calls", mode="before")
    @classmethod
    def _max_calls(cls, value: Any) -> Any:
        if value is not None and not (int(value) if str(value).isdecimal() else parse_percent(value)):
            raise ValueError("it must be more than 0; to stop a queue, use `inferbus pause --queue`")
        return int(value) if str(value).isdecimal() else value

    @property
    def max_count(self) -> int | None:
        return self.max_calls if isinstance(self.max_calls, int) else None

    @property
    def max_share(self) -> float | None:
        return parse_percent(self.max_calls) / 100 if isinstance(self.max_calls, str) else None


class NameSettings(Section):
    """What a model and a pipeline both have, since they look the same from outside."""

    source: SourceSettings | None = key(None, "Events to serve, beside the name's own requests.")
    queues: dict[Name, QueueSettings] = key({}, "More request topics, by name. The plain one is the queue `default`.")
    emit: Emits = key([], "Topics that get plain records.")
    results: Literal["all", "failures"] = key("all", "Which outcomes of source events go to the result topic.")
    deadline: PositiveDuration | None = key(None, "Age at which a request with no deadline header is dropped.")
    retention: PositiveDuration | None = key(
        None, "How long the name's own topics and stored payloads keep anything. Unset leaves them as they are."
    )
    dead_letters: Literal["copy", "reference"] = key(
        "copy", "What an event's dead letter holds. With `reference`, only its place in the source and the error."
    )
    topics: TopicSettings = TopicSettings()
    group: Name | None = key(None, "The consumer group, and the stem of later stages'. Unset means `PREFIX.NAME`.")
    processes: Count = key(1, "Processes that share the partitions, as replicas would. Each uses at most one core.")
    flat_rows: bool = key(
        False, "Also write each outcome to `PREFIX.NAME.rows`, flat and with a schema, for a JDBC sink."
    )
    track_started: bool = key(False, "Announce each request when its first call begins, for `inferbus result`.")
    hooks: HookSettings = HookSettings()

    @property
    def emitted_tables(self) -> set[str]:
        """The emitted topics that are tables if the source is one. In any other, compaction would lose records."""
        return {emit.topic for emit in self.emit if emit.deletes(on_table=True)}

    @model_validator(mode="after")
    def _results_of_events(self) -> Self:
        if self.results != "all" and not self.source:
            raise ValueError("`results` applies only to the events of a `source`; add one, or leave it out")
        if self.dead_letters != "copy" and not self.source:
            raise ValueError("`dead_letters` applies only to the events of a `source`; add one, or leave it out")
        if any(emit.tombstones for emit in self.emit) and not self.source:
            raise ValueError("`tombstones` applies only to the events of a `source`; add one, or leave it out")
        return self

    @model_validator(mode="after")
    def _queues_fit(self) -> Self:
        if len(self.queues) > MAX_QUEUES:
            raise ValueError(f"there may be {MAX_QUEUES} queues, since each is sure of a share; merge some")
        for name in self.queues:
            if "." in name or name in ("requests", "control", "dead-letter"):
                raise ValueError(f"the topic of a queue named `{name}` would read as another model's; rename it")
        if self.source and self.source.queue not in (known := (DEFAULT_QUEUE, *self.queues)):
            raise ValueError(
                f"source.queue: no queue is named {self.source.queue}; {nearest(self.source.queue, known)}"
            )
        return self


class ModelSettings(NameSettings, WithVariants):
    allow: ForwarderAllowSettings = ForwarderAllowSettings()
    dialect: Dialect = key("native", "Whose topics, headers and bodies to use.")
    control: bool = key(
        True, "Obey commands such as `pause`, and report to `status`. Off is for a private copy of NAME."
    )
    mlserver: MlServerSettings = MlServerSettings()
    llm_engine: LlmEngineSettings = LlmEngineSettings()

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        filled = ({"ordering": "output"} if given.get("source") else {}) | given
        for name, default in _DIALECT_DEFAULTS.get(str(given.get("dialect")), {}).items():
            value = filled.setdefault(name, default)
            if isinstance(value, dict) and isinstance(default, dict):
                filled[name] = default | value
        if names_workers(given):  # it is given the dialect's bodies as they are
            filled["protocol"] = given.get("protocol", "http")
        elif given.get("dialect") == "llm-engine" and given.get("protocol", "http") == "http":
            filled.setdefault("health", "/readyz")
            if isinstance(variants := given.get("variants"), dict):
                filled["variants"] = {name: _at_predict(each) for name, each in variants.items()}
            filled = _at_predict(filled)
        return filled

    @model_validator(mode="after")
    def _fits_the_dialect(self) -> Self:
        protocols = {self.protocol, *(each.protocol for each in self.serving_variants.values())}
        if self.dialect in ("mlserver", "seldon-v2") and protocols != {"v2"}:
            raise ValueError(f"the `{self.dialect}` dialect carries V2 requests; set protocol to v2, with a `url`")
        if self.source and self.dialect != "native":
            raise ValueError("`source` is for the `native` dialect; name a dialect's own topic in topics.requests")
        return self


def _at_predict(server: Any) -> Any:
    """Adds `/predict` to the URL of an LLM Engine server, which is given by its root."""
    url = str(server.get("url")).rstrip("/") if isinstance(server, dict) else ""
    return server | {"url": f"{url}/predict"} if url.count("/") == 2 else server
