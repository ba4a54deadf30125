"""The settings of one step: a model server, and the engine in front of it."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, FilePath, field_validator, model_validator

from inferbus.config.inheritance import names_workers
from inferbus.config.prompt import PromptSettings
from inferbus.config.protocols import BUILT_IN
from inferbus.config.servers import SeldonSettings, TfServingSettings, TorchServeSettings
from inferbus.config.values import (
    Concurrency,
    Count,
    Duration,
    ExpressionText,
    HeaderName,
    HeaderValue,
    HttpUrl,
    ImportPath,
    Name,
    Options,
    Port,
    PositiveDuration,
    Section,
    Size,
    UrlPath,
    check_url,
    is_import_path,
    key,
    nearest,
    unmarked,
)

Ordering = Literal["none", "output", "key", "partition"]
Framing = Literal["none", "registry-json", "registry-protobuf"]

MOST_AUTO_CALLS = 1024
PROTOCOLS = tuple(BUILT_IN)
_SERVERS = {"kserve": "`v1` or `v2`", "mlserver": "`v2`", "triton": "`v2`", "vllm": "`openai`"}


class RetrySettings(Section):
    attempts: Count = key(3, "Calls that a request gets while it fails on a healthy server.")
    overloaded_attempts: Count = key(12, "Calls that it gets while the server answers that it is overloaded.")
    errors_before_pause: Count = key(
        40, "Requests that may end as errors with no success in between. After that the server is taken to be down."
    )
    backoff: PositiveDuration = key("100ms", "The wait before the first retry. It doubles, with jitter.")
    max_backoff: PositiveDuration = key("10s", "The longest such wait.")
    max_retry_after: PositiveDuration = key("5m", "The longest `Retry-After` that is honoured in full.")


class AllowSettings(Section):
    versions: list[str] = key(["*"], "Patterns that a record's version must match.")
    models: list[str] = key([], "Other models that a record may name, with `openai` or the `mlserver` dialect.")


class TlsSettings(Section):
    ca_file: FilePath | None = key(None, "Certificates to trust. Unset means the system's.")
    cert_file: FilePath | None = key(None, "A client certificate, for mTLS.")
    key_file: FilePath | None = key(None, "Its private key, if that is not in `cert_file`.")
    server_name: str | None = key(None, "The name to expect in the server's certificate. Unset means the URL's.")
    verify: bool = key(True, "Whether to check the server's certificate.")


class ServerSettings(Section):
    """Where a model is, and how to talk to it."""

    url: str = key("", "The model server: http, https, grpc or grpcs. For protocol `http`, the whole URL to post to.")
    fleet: str | None = key(None, "A fleet of the reloader's, such as `risk/fraud`, in place of `url`.")
    label: Name = key("stable", "With `fleet`: the label whose version is called.")
    fleet_scheme: Literal["http", "https", "grpc", "grpcs"] | None = key(
        None, "How replicas are called. Unset means gRPC for `tfserving` and HTTP for `v2`, over TLS if `tls` is set."
    )
    fleet_port: Port | None = key(None, "The port to call on each replica. Unset means the one that was announced.")
    function: ImportPath | None = key(None, "A Python function or class, as `module:name`, in place of `url`.")
    mlflow: str | None = key(
        None, "An MLflow model in place of `function`: `models:/NAME@ALIAS`, a version or a folder."
    )
    workers: Count = key(1, "Processes that run `function`. Each runs one call at a time.")
    max_worker_memory: Size | None = key(None, "A worker that holds more after a call is replaced. It needs Linux.")
    protocol: str = key("http", f"How to talk to the server: {', '.join(PROTOCOLS)}, or an import path.")
    model: str | None = key(None, "The model's name on the server. Unset means NAME.")
    version: Name | None = key(None, "The model version to call, unless a request names one.")
    health: UrlPath | HttpUrl | None = key(None, "A path or URL that answers 200 when the model is ready.")
    probe_file: FilePath | None = key(
        None, "A request body that the model always answers. It is sent after a failure, to tell if the model is down."
    )
    routes: dict[Name, UrlPath] = key({}, "For `http`: more paths, by the name that `inferbus-method` gives.")
    headers: dict[HeaderName, HeaderValue] = key({}, "Extra headers for every call. Their values are kept secret.")
    token_file: FilePath | None = key(None, "A file with a bearer token. It is read again when it changes.")
    tls: TlsSettings = TlsSettings()
    proxy: str | None = key(None, "An HTTP proxy that calls go through, as `http://USER:PASSWORD@HOST:PORT`.")
    max_reply_bytes: Annotated[Size, Field(le=2**30)] = key("32MiB", "A larger reply is `too_large`.")
    shared_fields: list[str] = key(
        [], "Fields of a merged call's reply that each of its requests may get, such as `took_ms` or `parameters.node`."
    )
    tfserving: TfServingSettings = TfServingSettings()
    torchserve: TorchServeSettings = TorchServeSettings()
    seldon: SeldonSettings = SeldonSettings()
    options: Options = key(
        {}, "Keyword arguments for `function`, `params` for `mlflow`, or settings for a protocol of your own."
    )

    @property
    def has_workers(self) -> bool:
        """Whether the model runs in the service's own worker processes."""
        return bool(self.function or self.mlflow)

    @property
    def over_grpc(self) -> bool:
        return (self.replica_scheme if self.fleet else urlsplit(self.url).scheme).startswith("grpc")

    @property
    def replica_scheme(self) -> str:
        """The scheme of calls to a fleet. By default it suits the port that the reloader is told of."""
        plain = "grpc" if self.protocol == "tfserving" else "http"
        return self.fleet_scheme or (plain if self.tls == TlsSettings() else f"{plain}s")

    @property
    def server(self) -> str:
        """The server's place, for a message. It is empty for a model that runs in workers."""
        return f"the fleet {self.fleet}, as {self.version or self.label}" if self.fleet else self.url

    @property
    def answerer(self) -> str:
        """The model's place, for the log."""
        return self.function or self.mlflow or f"{self.server} ({self.protocol})"

    @field_validator("url")
    @classmethod
    def _url(cls, value: str) -> str:
        return value and check_url(value, ("http", "https", "grpc", "grpcs"))

    @field_validator("proxy")
    @classmethod
    def _proxy(cls, value: str | None) -> str | None:
        return value and check_url(value, ("http",))

    @field_validator("protocol")
    @classmethod
    def _protocol(cls, value: str) -> str:
        if value not in PROTOCOLS and not is_import_path(value):
            hint = _SERVERS.get(value.lower())
            raise ValueError(f"unknown value {value!r}; {f'use {hint}' if hint else nearest(value, PROTOCOLS)}")
        return value


class EngineSettings(Section):
    """How requests are scheduled, retried and delivered, whatever answers them."""

    concurrency: Concurrency = key(
        16, "Calls to the model at once, or `auto` to find what it is worth. For a `function`, unset means `workers`."
    )
    max_calls_per_second: Annotated[float, Field(gt=0)] | None = key(None, "A cap on each replica's calls.")
    tokens_per_minute: Count | None = key(None, "For `openai`: a budget of tokens, for all replicas together.")
    requests_per_minute: Count | None = key(None, "A budget of calls, for all replicas together.")
    max_batch: Count = key(1, "Requests merged into one call. 1 turns batching off.")
    max_batch_bytes: Size = key("1MiB", "Bytes merged into one call. A larger request goes alone.")
    max_wait: Duration = key("0s", "How long a request may wait for its batch to fill.")
    ordering: Ordering = key(
        "none",
        "What keeps its order: a key's outcomes, a key's calls too, or a whole partition. With a `source`, unset means "
        "`output`.",
    )
    delivery: Literal["at-least-once", "exactly-once"] = key("at-least-once", "How often an outcome may be written.")
    timeout: PositiveDuration = key("60s", "The longest that one call may take.")
    idle_probe_interval: Duration = key(
        "5s", "How often an idle server is asked if it is ready. `0s` never asks, so that it can scale to zero."
    )
    retry: RetrySettings = RetrySettings()
    max_pending: Count | None = key(
        None,
        "Requests held in memory. Unset means 3 × `concurrency` × `max_batch`, and at least 1,000, or 10,000 with "
        "exactly-once. With `auto` it is 96 × `max_batch`, and at least 3,072.",
    )
    max_pending_bytes: Size = key("32MiB", "Bytes held in memory: each of requests, stored payloads and replies.")
    drain_timeout: Duration = key("20s", "How long running calls may go on after SIGTERM.")
    stuck_after: PositiveDuration = key("60s", "A request held for longer counts in `inferbus_stuck`.")

    @property
    def pending_limit(self) -> int:
        least = 10_000 if self.delivery == "exactly-once" else 1000  # calls go on while a transaction commits
        if self.concurrency == "auto":
            return self.max_pending or max(least, 3 * MOST_AUTO_CALLS, 96 * self.max_batch)
        return self.max_pending or max(least, 3 * self.concurrency * self.max_batch)

    @property
    def stop_timeout(self) -> float:
        """The longest from SIGTERM to exit: the drain, and then the last writes and commit."""
        return self.drain_timeout + 15

    @property
    def most_calls(self) -> int:
        return MOST_AUTO_CALLS if self.concurrency == "auto" else self.concurrency


class RequestSettings(Section):
    """How request records are read, and what they may ask for."""

    framing: Framing = key("none", "Take Schema Registry's prefix off requests that have one.")
    allow: AllowSettings = AllowSettings()
    input: ExpressionText | None = key(None, "A JMESPath expression for the model's input. Unset means what came.")
    prompt: PromptSettings | None = key(None, "For `openai`: templates for a chat request, in place of `input`.")
    output: ExpressionText | None = key(None, "A JMESPath expression that reshapes the model's output.")


class EndpointSettings(Section):
    """Where a service reports on itself."""

    http_port: Port | None = key(None, "Serve `/metrics`, `/healthz` and `/readyz` here. 0 picks a free port.")
    http_host: str = key("127.0.0.1", "The address that `http_port` is bound to.")


# These are about records and the process, so a step has them once for all its branches and variants.
OF_THE_WHOLE_STEP = {
    *("ordering", "delivery", "max_pending", "max_pending_bytes", "drain_timeout", "stuck_after", "framing", "allow"),
    *EndpointSettings.model_fields,
}
OF_CALLS = EngineSettings.model_fields.keys() - OF_THE_WHOLE_STEP


class StepSettings(EndpointSettings, RequestSettings, EngineSettings, ServerSettings):
    @property
    def has_model(self) -> bool:
        """A parallel stage has none of its own."""
        return True

    @model_validator(mode="before")
    @classmethod
    def _for_a_function(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and names_workers(given)):
            return given
        workers = int(text) if (text := str(given.get("workers"))).isdecimal() else 1
        return {"concurrency": workers or 1} | given | {"options": unmarked(given.get("options", {}), typed=True)}

    @model_validator(mode="after")
    def _has_one_model(self) -> Self:
        if self.function and self.mlflow:
            raise ValueError("`mlflow` stands in place of `function`; give one of them")
        if self.url and self.fleet:
            raise ValueError("`fleet` stands in place of `url`; give one of them")
        if self.has_model and bool(self.server) == self.has_workers:
            only_one = ", not both" if self.server else ""
            raise ValueError(f"give `url` for a model server or `function` for Python code{only_one}")
        if self.server and self.workers > 1:
            raise ValueError("`workers` is for a `function`; for a server, set `concurrency`")
        if self.server and self.max_worker_memory:
            raise ValueError("`max_worker_memory` is for a `function`")
        if self.has_workers and (self.protocol != "http" or self.version or self.health or self.routes):
            raise ValueError("`protocol`, `version`, `health` and `routes` are for a server, not for a `function`")
        return self

    @model_validator(mode="after")
    def _fits_the_protocol(self) -> Self:
        if not self.has_model:
            return self
        traits = None if self.has_workers else BUILT_IN.get(self.protocol)
        if self.fleet and self.protocol not in ("v2", "tfserving"):
            raise ValueError("with `fleet`, set protocol to `v2` for Triton or MLServer, or to `tfserving`")
        if not self.fleet and (self.label != "stable" or self.fleet_scheme or self.fleet_port):
            raise ValueError("`label`, `fleet_scheme` and `fleet_port` go with `fleet`; with `url`, set `version`")
        if self.fleet and not (self.health or "/").startswith("/"):
            raise ValueError("each replica of a fleet is asked if it is ready; leave out `health`, or give a path")
        if self.prompt and self.input:
            raise ValueError("`prompt` stands in place of `input`; keep one")
        if self.prompt and self.protocol != "openai" and self.protocol in BUILT_IN:
            raise ValueError("`prompt` makes a chat request; give a `url`, and set `protocol: openai`")
        if traits and not traits.merges and self.max_batch > 1:
            raise ValueError(
                f"max_batch needs a protocol with rows to merge, such as v1 or v2; `{self.protocol}` has none"
            )
        if traits and not traits.versioned and self.version:
            raise ValueError(f"protocol `{self.protocol}` has no versions; leave out `version`")
        if self.tokens_per_minute and (self.has_workers or (traits and self.protocol != "openai")):
            raise ValueError("`tokens_per_minute` needs protocol `openai`; for another, use `requests_per_minute`")
        if self.protocol != "http" and self.routes:
            raise ValueError("`routes` is for protocol `http`")
        if traits and not traits.over_grpc and self.over_grpc:
            raise ValueError(f"protocol `{self.protocol}` has no gRPC form; give an http URL, or another protocol")
        if self.over_grpc and not self.tls.verify:
            raise ValueError("gRPC always checks certificates; set tls.ca_file and tls.server_name, not tls.verify")
        if self.over_grpc and (self.health or "").startswith("/"):
            raise ValueError("with a gRPC URL, give `health` as a whole http URL")
        return self
