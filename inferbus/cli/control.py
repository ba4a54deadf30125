"""What the commands that write to a control topic share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from inferbus.client.names import why_unheard
from inferbus.config import Config
from inferbus.control.state import ControlState
from inferbus.control.topic import read_control
from inferbus.kafka.connect import Admin, open_admin


@asynccontextmanager
async def commanding(config: Config, name: str) -> AsyncIterator[tuple[Admin, ControlState]]:
    """Gives what the topic says so far, after a warning if nothing may obey."""
    async with open_admin(config.kafka) as admin:
        control = await read_control(admin, config, name)
        if warning := await why_unheard(admin, config, name, control):
            click.echo(f"Warning: {warning}", err=True)
        yield admin, control
