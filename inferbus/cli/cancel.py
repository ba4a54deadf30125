"""`inferbus cancel`."""

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--batch-id", help="Cancel a whole batch job, and stop it if it is running.")
def cancel(invocation: Invocation, name: str, ids: tuple[str, ...], batch_id: str | None) -> None:
    """Cancel requests that have no outcome yet.

    Each is dropped with the code `cancelled` when its turn to be read comes. One that has finished stays
    as it is, and a later request with the same id is not affected.
    """
    from inferbus.cli.control import warn
    from inferbus.control import topic
    from inferbus.ops.steering import commanding
    from inferbus.runtime.loop import run

    if not (ids or batch_id):
        raise click.UsageError("give the ids to cancel, or --batch-id")
    config = invocation.config()

    async def write() -> None:
        async with commanding(config, name, warn) as (admin, _):
            await topic.cancel(admin, config, name, ids, batch_id)

    run(write())
    subjects = []
    if ids:
        subjects.append("with those ids" if ids[1:] else "with that id")
    if batch_id:
        subjects.append(f"of the job {batch_id}")
    click.echo(f"Any request {' or '.join(subjects)} that has no outcome yet will be dropped.")
    click.echo(f"Nothing is looked up, so check the spelling. `inferbus status {name}` counts what is dropped.")
