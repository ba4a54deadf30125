"""`inferbus demo`."""

from inferbus.cli.options import Invocation, command


@command()
def demo(invocation: Invocation) -> None:
    """Classify handwritten digits through Kafka.

    Starts embedded Kafka (unless --bootstrap is given), a model server and a forwarder, and stops
    them again.
    """
    from inferbus.local.demo import run_demo

    given, _ = invocation.flags.get("bootstrap", (None, ""))
    run_demo(given)
