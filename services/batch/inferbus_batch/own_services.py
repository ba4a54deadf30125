"""The Kafka and the forwarder that a job starts for itself when it is given a model's URL or function."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from inferbus.config import Config, ModelSettings
from inferbus.local.broker import EmbeddedKafka
from inferbus.runtime.processes import Children, environment_without_settings


class OwnServices(NamedTuple):
    config: Config
    children: Children
    stem: str  # of the job's topics


@contextmanager
def own_services(config: Config, name: str, model: dict[str, Any], token: str) -> Iterator[OwnServices]:
    """The forwarder has topics of its own, so that it serves no one else's requests, and no one serves its."""
    stem = f"{config.topics(name).stem}.batch.{token}"
    run = f"{stem}.{secrets.token_hex(3)}"
    topics = {"requests": f"{run}.requests", "results": f"{run}.results", "dead_letter": f"{run}.dead-letter"}
    model = model | {"topics": topics, "group": run, "drain_timeout": "0s", "dialect": "native"}
    model |= {"http_port": None, "processes": 1}
    # These would reach the topics and the hooks of the model's standing service.
    model |= {"flat_rows": False, "track_started": False, "control": False, "hooks": {}}
    model |= {"source": None, "emit": [], "results": "all", "dead_letters": "copy"}
    model["allow"] = model.get("allow", {}) | {"callbacks": []}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inferbus-batch-")))
        kafka = config.kafka.model_copy(update={"partitions": 1})
        if not (kafka.bootstrap or model.get("fleet")):  # a fleet is known only to the reloader's Kafka
            broker = stack.enter_context(EmbeddedKafka(folder / "kafka"))
            stack.callback(broker.kill)  # its data is about to be deleted
            kafka = kafka.model_copy(update={"bootstrap": broker.bootstrap})
        own = config.model_copy(update={"kafka": kafka, "models": {name: ModelSettings.model_validate(model)}})
        shared = own.model_dump(mode="json", include={"kafka", "payloads", "tracing"})
        shared["reloader"] = {"allow_addresses": config.reloader.allow_addresses}
        written = shared | {"models": {name: model}, "log": {"level": "warning"}}
        # In a private folder and not in arguments, since it may hold credentials.
        (folder / "inferbus.yaml").write_text(json.dumps(written, default=str, ensure_ascii=False).replace("${", "$${"))
        children = stack.enter_context(Children(grace=15))
        children.start_inferbus(
            "the job's forwarder",
            "forwarder",
            name,
            f"--config={folder}/inferbus.yaml",
            env=environment_without_settings(),
            stdout=2,
        )
        yield OwnServices(own, children, stem)
