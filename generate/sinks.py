"""The Strimzi form of each sink's config."""

import re

import javaproperties
import yaml

from generate import ROOT

_NOTE = "# Made from ../{name} by `make generate`. It reads the Secret `inferbus-sink` through Strimzi's provider.\n"


def files() -> dict[str, str]:
    made = {}
    for path in sorted((ROOT / "deploy/connect").glob("*-sink.properties")):
        text = re.sub(r"\$\{env:(\w+)\}", r"${secrets:inferbus-sink:\1}", path.read_text())
        config = javaproperties.loads(text)
        connector = {
            "apiVersion": "kafka.strimzi.io/v1",
            "kind": "KafkaConnector",
            "metadata": {"name": config.pop("name"), "labels": {"strimzi.io/cluster": "connect"}},
            "spec": {
                "class": config.pop("connector.class"),
                "tasksMax": int(config.pop("tasks.max")),
                "config": config,
            },
        }
        note = (
            _NOTE.format(name=path.name) if "${secrets" in text else f"# Made from ../{path.name} by `make generate`.\n"
        )
        made[f"deploy/connect/strimzi/{path.stem}.yaml"] = note + yaml.safe_dump(connector, sort_keys=False)
    return made
