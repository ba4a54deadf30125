"""`inferbus fleet`. Nothing here imports TensorFlow or Faust."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from inferbus.cli.options import Invocation, command, duration
from inferbus.errors import InferbusError

if TYPE_CHECKING:
    from inferbus_reloader.status import Fleets

VERDICT_TIMEOUT = 30
DISCOVERY_TIMEOUT = 10


@click.group("fleet")
def fleet_group() -> None:
    """Say what a fleet of model servers should serve."""


def action(*arguments: str) -> Callable[[Callable[..., None]], click.Command]:
    """A subcommand that sends a command. An argument that ends in ? is optional."""

    def decorate(function: Callable[..., None]) -> click.Command:
        function = click.option("--wait", is_flag=True, help="Follow the rollout, and fail if a replica does.")(
            function
        )
        function = click.option("--timeout", type=duration, default="15m", show_default=True, help="For --wait.")(
            function
        )
        for argument in reversed(arguments):
            name = argument.rstrip("?")
            function = click.argument(name, type=int if name == "version" else str, required=name == argument)(function)
        made = command()(function)
        fleet_group.add_command(made)
        return made

    return decorate


@action("fleet", "model", "version")
@click.option("--base-path", help="For TensorFlow Serving: the folder that holds a new model's version folders.")
@click.option("--label", default="canary", show_default=True)
@click.option("--replace", is_flag=True, help="Let a fleet's first command unload what its replicas already serve.")
def add(invocation: Invocation, replace: bool, **given: Any) -> None:
    """Serve a version, under a label."""
    if given["base_path"] and not replace:  # with no base path, a first command is refused
        _confirm_if_first(invocation, given["fleet"])
    _send(invocation, "add", **given)


@action("fleet", "model", "version", "label")
def label(invocation: Invocation, **given: Any) -> None:
    """Point a label, such as stable, at a version."""
    _send(invocation, "label", **given)


@action("fleet", "model", "label")
def unlabel(invocation: Invocation, **given: Any) -> None:
    """Remove a label."""
    _send(invocation, "unlabel", **given)


@action("fleet", "model")
def revert(invocation: Invocation, **given: Any) -> None:
    """Move stable back to the version that had it before."""
    _send(invocation, "revert", **given)


@action("fleet", "model", "version?")
def remove(invocation: Invocation, **given: Any) -> None:
    """Unload a version, or a whole model. The stable version is refused."""
    _send(invocation, "remove", **given)


@action("fleet")
def reload(invocation: Invocation, **given: Any) -> None:
    """Push the config to every replica, even one that is right."""
    _send(invocation, "reload", **given)


@action("file")
@click.option("--fleet", help="Needed unless the file names it.")
def apply(invocation: Invocation, file: str, fleet: str | None, **given: Any) -> None:
    """Replace a fleet's models with those of a YAML file or a models.config."""
    import msgspec

    from inferbus_reloader.files import read_models

    named, models = read_models(Path(file))
    if not (fleet or named):
        raise click.UsageError(f"{file} names no fleet; give --fleet")
    _send(invocation, "apply", fleet=fleet or named, models=msgspec.to_builtins(models), **given)


@command("config")
@click.argument("fleet")
def config(invocation: Invocation, fleet: str) -> None:
    """Print a fleet's models, as a file that `apply` takes."""
    from inferbus_reloader.files import as_config, as_yaml

    known = _read(invocation, fleet).fleets[fleet]
    click.echo(as_config(known.desired) if known.server == "tfserving" else as_yaml(fleet, known.desired), nl=False)


@command()
@click.argument("fleet", required=False)
def show(invocation: Invocation, fleet: str | None) -> None:
    """Show each replica's versions and labels."""
    from inferbus.kafka.connect import open_admin
    from inferbus.ops.fleets import reloader_problem
    from inferbus.runtime.loop import run
    from inferbus_reloader.table import print_fleet

    async def find_problem() -> str | None:
        async with open_admin(kafka := invocation.config().kafka) as admin:
            return await reloader_problem(admin, kafka)

    known = _read(invocation, fleet)
    if known.fleets and (problem := run(find_problem())):
        click.echo(f"{problem}\n")
    for name in [fleet] if fleet else sorted(known.fleets):
        print_fleet(known.fleets[name], known.replicas)
    if not known.fleets:
        click.echo("No fleet is known. Start `inferbus reloader`, and announce replicas with `inferbus discover`.")


fleet_group.add_command(config)
fleet_group.add_command(show)


def _confirm_if_first(invocation: Invocation, fleet: str) -> None:
    """A server cannot be asked which models it holds, so the question cannot name them."""
    if (known := _read(invocation, None).fleets.get(fleet)) and (known.revision or known.server != "tfserving"):
        return
    warning = f"this is the first command for {fleet}, so its replicas would unload every other model that they serve"
    with suppress(click.Abort):
        if click.confirm(f"{warning.replace('this', 'This', 1)}. Go on?", err=True):
            return
    raise InferbusError(
        f"nothing was sent: {warning}. Give --replace to allow that, or keep them with `fleet apply models.config`"
    )


def _read(invocation: Invocation, fleet: str | None) -> Fleets:
    from inferbus.config.values import nearest
    from inferbus.runtime.loop import run
    from inferbus_reloader.status import open_fleets

    async def read() -> Fleets:
        async with open_fleets(invocation.config().kafka) as fleets:
            return fleets

    known = run(read())
    known.fleets = known.in_use
    if fleet and fleet not in known.fleets:
        raise InferbusError(
            f"no fleet is named {fleet}; {nearest(fleet, known.fleets) if known.fleets else 'none is known'}"
        )
    return known


def _send(invocation: Invocation, action: str, *, wait: bool, timeout: float, **fields: Any) -> None:
    import msgspec

    from inferbus.runtime.loop import run
    from inferbus_reloader.status import open_fleets
    from inferbus_schemas.fleets import Command, Verdict

    try:
        order = msgspec.convert({"id": str(uuid.uuid4()), "action": action, **fields}, Command)
    except msgspec.ValidationError as error:
        raise InferbusError(f"a name, label or version is not valid: {error}") from None

    async def send() -> None:
        async with open_fleets(invocation.config().kafka) as known:

            def find_verdict() -> Verdict | None:
                return known.fleets[order.fleet].verdicts.get(order.id) if order.fleet in known.fleets else None

            await known.send(order)
            if not (verdict := await known.wait(find_verdict, min(timeout, VERDICT_TIMEOUT))):
                raise InferbusError("no reloader has answered; the command stays queued, and applies when one runs")
            if not verdict.accepted:
                raise InferbusError(f"refused: {verdict.message}")
            click.echo(verdict.message)
            if wait:
                await _follow(known, order.fleet, verdict.revision, timeout)

    run(send())


async def _follow(known: Fleets, fleet: str, revision: int, timeout: float) -> None:
    # Commands and discovery events have a topic each, so the command may have overtaken the fleet's replicas.
    await known.wait(lambda: known.fleets[fleet].replicas or None, min(timeout, DISCOVERY_TIMEOUT))
    await known.wait(lambda: known.problems(fleet, revision), timeout)
    if problems := known.problems(fleet, revision, final=True):
        going_on = [] if known.halts(fleet, revision) else ["The reloader keeps trying; see `inferbus fleet show`."]
        raise InferbusError("\n".join(["the rollout did not finish:", *problems, *going_on]))
    click.echo(f"every replica of {fleet} is in step")
