"""The one broker that all of pytest's workers share."""

import atexit
from dataclasses import dataclass

from inferbus.local.broker import EmbeddedKafka
from inferbus.local.folders import locked


@dataclass
class SharedKafka:
    bootstrap: str


def shared_kafka(folder):
    """The first worker to ask starts it, and keeps it until that worker exits. None exits before the last test ends."""
    address = folder / "bootstrap"
    with locked(folder / "starting"):
        if not address.exists():
            broker = EmbeddedKafka(folder, properties={"auto.create.topics.enable": "false"})
            broker.start()
            atexit.register(broker.kill)
            address.write_text(broker.bootstrap)
    return SharedKafka(address.read_text())
