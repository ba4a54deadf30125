"""Every key of `inferbus.yaml`. The descriptions are the flags' help and the reference page."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, FilePath, field_validator, model_validator

from inferbus.config.values import (
    Count,
    Duration,
    HeaderName,
    HeaderValue,
    Name,
    Port,
    PositiveDuration,
    Section,
    Size,
    check_name,
)
from inferbus.errors import ConfigError

Ordering = Literal["none", "key", "partition"]

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"


def key(default: Any, description: str) -> Any:
    return Field(default, description=description)


class KafkaSettings(Section):
    bootstrap: str | None = key(None, f"Brokers, as `host:port,host:port`. Unset means `{DEFAULT_BOOTSTRAP}`.")
    prefix: Name = key("inferbus", "The first part of every default topic and group name.")
    partitions: Count = key(4, "Partitions of a topic that inferbus creates.")
    replication_factor: Count | None = key(None, "Replicas of such a topic. Unset means the broker's default.")
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = key("none", "Codec for what is written.")
    connect_timeout: PositiveDuration = key("10s", "How long to try the brokers at start.")
    session_timeout: PositiveDuration = key("10s", "How soon a dead replica's partitions move to another.")
    commit_interval: PositiveDuration = key("250ms", "Time between commits. A crash repeats about this much.")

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

    @property
    def servers(self) -> str:
        return self.bootstrap or DEFAULT_BOOTSTRAP


class LogSettings(Section):
    format: Literal["text", "json"] = key("text", "How log lines are written to standard error.")
    level: Literal["debug", "info", "warning", "error"] = key("info", "The least severe level that is logged.")


class TopicSettings(Section):
    requests: Name | None = key(None, "Unset means `PREFIX.NAME.requests`.")
    results: Name | None = key(None, "Unset means `PREFIX.NAME.results`.")
    dead_letter: Name | None = key(None, "Unset means `PREFIX.NAME.dead-letter`.")


class RetrySettings(Section):
    attempts: Count = key(3, "Calls that a request gets while it fails on a healthy server.")
    overloaded_attempts: Count = key(12, "Calls that it gets while the server answers that it is overloaded.")
    backoff: PositiveDuration = key("100ms", "The wait before the first retry. It doubles, with jitter.")
    max_backoff: PositiveDuration = key("10s", "The longest such wait.")
    max_retry_after: PositiveDuration = key("5m", "The longest `Retry-After` that is honoured in full.")


class AllowSettings(Section):
    reply_topics: list[str] | None = key(
        None, "Patterns that `inferbus-reply-to` must match. Unset means `PREFIX.NAME.replies.*`."
    )
    versions: list[str] = key(["*"], "Patterns that `inferbus-version` must match.")


class TlsSettings(Section):
    ca_file: FilePath | None = key(None, "Certificates to trust. Unset means the system's.")
    cert_file: FilePath | None = key(None, "A client certificate, for mTLS.")
    key_file: FilePath | None = key(None, "Its private key, if that is not in `cert_file`.")
    server_name: str | None = key(None, "The name to expect in the server's certificate. Unset means the URL's.")
    verify: bool = key(True, "Whether to check the server's certificate.")


class ModelSettings(Section):
    url: str = key(..., "The model server. For `http`, the whole URL to post to.")
    protocol: Literal["http", "v1", "v2"] = key("http", "How to talk to the server.")
    model: str | None = key(None, "The model's name on the server. Unset means NAME.")
    version: Name | None = key(None, "The model version to call, unless a request names one.")
    concurrency: Count = key(16, "Calls to the model at once.")
    max_batch: Count = key(1, "Requests merged into one call. 1 turns batching off.")
    max_batch_bytes: Size = key("1MiB", "Bytes merged into one call. A larger request goes alone.")
    max_wait: Duration = key("0s", "How long a request may wait for its batch to fill.")
    ordering: Ordering = key("none", "Which requests are served one after another.")
    delivery: Literal["at-least-once"] = key("at-least-once", "How often an outcome may be written.")
    timeout: PositiveDuration = key("60s", "The longest that one call may take.")
    deadline: PositiveDuration | None = key(None, "Age at which a request with no deadline header is dropped.")
    health: str | None = key(
        None, "A path or URL that answers 200 when the model is ready, in place of the protocol's."
    )
    headers: dict[HeaderName, HeaderValue] = key({}, "Extra headers for every call. Their values are kept secret.")
    token_file: FilePath | None = key(None, "A file with a bearer token. It is read again when it changes.")
    tls: TlsSettings = TlsSettings()
    retry: RetrySettings = RetrySettings()
    allow: AllowSettings = AllowSettings()
    topics: TopicSettings = TopicSettings()
    group: Name | None = key(None, "The consumer group. Unset means `PREFIX.NAME`.")
    max_pending: Count | None = key(
        None, "Requests held in memory. Unset means 3 × `concurrency` × `max_batch`, and at least 2,000."
    )
    max_pending_bytes: Size = key("32MiB", "Bytes of requests held in memory, and of unwritten outcomes.")
    max_reply_bytes: Annotated[Size, Field(le=64 * 2**20)] = key("32MiB", "A larger reply is `too_large`.")
    drain_timeout: Duration = key("20s", "How long running calls may go on after SIGTERM.")
    http_port: Port | None = key(None, "Serve `/metrics`, `/healthz` and `/readyz` here. 0 picks a free port.")
    http_host: str = key("127.0.0.1", "The address that `http_port` is bound to.")

    @property
    def pending_limit(self) -> int:
        return self.max_pending or max(2000, 3 * self.concurrency * self.max_batch)

    @field_validator("url")
    @classmethod
    def _url(cls, value: str) -> str:
        url = urlsplit(value)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("give a URL that starts with http:// or https://, such as http://127.0.0.1:8080")
        return value

    @model_validator(mode="after")
    def _fits_the_protocol(self) -> Self:
        if self.protocol == "http" and self.max_batch > 1:
            raise ValueError("max_batch needs a protocol with rows to merge, such as v1 or v2; `http` has none")
        if self.protocol == "http" and self.version:
            raise ValueError("protocol `http` has no versions; put the version in the URL")
        return self


@dataclass(frozen=True)
class Topics:
    """The names that a model has in Kafka."""

    requests: str
    results: str
    dead_letter: str
    group: str
    replies: tuple[str, ...]  # patterns

    @property
    def all(self) -> tuple[str, ...]:
        return self.requests, self.results, self.dead_letter


class Config(Section):
    kafka: KafkaSettings = KafkaSettings()
    log: LogSettings = LogSettings()
    models: dict[Name, ModelSettings] = Field(default_factory=dict)

    def topics(self, name: str) -> Topics:
        """A name that the config does not hold gets the default topics."""
        try:
            stem = f"{self.kafka.prefix}.{check_name(name)}"
        except ValueError as error:
            raise ConfigError(str(error)) from None
        model = self.models.get(name)
        given = model.topics if model else TopicSettings()
        replies = model.allow.reply_topics if model else None
        return Topics(
            requests=given.requests or f"{stem}.requests",
            results=given.results or f"{stem}.results",
            dead_letter=given.dead_letter or f"{stem}.dead-letter",
            group=(model and model.group) or stem,
            replies=(f"{stem}.replies.*",) if replies is None else tuple(replies),
        )

    @model_validator(mode="after")
    def _no_loops(self) -> Self:
        for name in self.models:
            topics = self.topics(name).all
            if len(set(topics)) < len(topics):
                raise ValueError(f"models.{name}.topics: give each topic a name of its own")
        return self
