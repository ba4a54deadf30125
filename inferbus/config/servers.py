"""Settings that only one kind of server has."""

from pathlib import Path
from typing import Literal

from inferbus.config.values import Count, Duration, HttpUrl, Name, PositiveDuration, Section, key


class TfServingSettings(Section):
    signature: str | None = key(None, "The signature to call, unless a request names one.")


class TorchServeSettings(Section):
    management_url: HttpUrl | None = key(None, "The management API. Unset means port 8081 of the URL's host.")
    envelope: Literal["none", "kserve", "kservev2"] = key("none", "The server's `service_envelope`.")
    translate: bool = key(True, "Turn off if the handler itself reads bodies that look like V1 or V2.")
    customized_metadata: bool = key(False, "Count the model as ready only once its handler describes itself.")
    ready_tries: Count | None = key(None, "Probes at start before giving up. Unset means that requests wait.")
    ready_delay: Duration = key("1s", "The wait between those probes.")
    ready_timeout: PositiveDuration = key("5s", "The longest that a probe may take.")
    model_store: str | None = key(None, "A path or storage URL. The model in it is registered at start.")
    download_dir: Path | None = key(None, "Where a remote store's model is put, for TorchServe to read.")
    initial_workers: Count = key(1, "Workers for a model that is registered.")


class SeldonSettings(Section):
    namespace: Name = key("default", "The namespace in the `seldon-v2` dialect's topics.")
    grpc_service: Literal["Seldon", "Model"] = key("Seldon", "`Seldon` for a deployment, `Model` for a bare model.")
