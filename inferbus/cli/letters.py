"""What `errors` and `replay` share: the options that choose dead letters, and a line of progress."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from inferbus.cli.options import duration

if TYPE_CHECKING:
    from inferbus.ops.letters import Selection

_OPTIONS = (
    click.option("--code", "codes", multiple=True, help="Only requests that failed with this error code."),
    click.option("--match", default="", metavar="TEXT", help="Only those whose error message holds this text."),
    click.option("--since", type=duration, help="Only those that failed within this time, such as 1h."),
    click.option("--hook", metavar="HOOK", help="What this hook gave up on, such as callback."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)


def choosing_letters(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def selection_of(codes: list[str], since: float | None, ids: list[str] | None = None, **rest: Any) -> Selection:
    from inferbus.config.values import nearest
    from inferbus.ops.letters import Selection
    from inferbus.runtime.clock import epoch_ms
    from inferbus_schemas.result import ErrorCode

    for code in set(codes) - set(ErrorCode):
        click.echo(f"inferbus writes no error code {code}; {nearest(code, ErrorCode)}", err=True)
    since_ms = 0 if since is None else max(0, epoch_ms() - round(since * 1000))
    return Selection(frozenset(codes), frozenset(ids or ()), since_ms=since_ms, **rest)


class ProgressLine:
    """Writes to standard error once a second, and so not at all for a short read."""

    def __init__(self) -> None:
        self._due = time.monotonic() + 1

    def __call__(self, read: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 1
            click.echo(f"Read {read:,} of {total:,} dead letters.", err=True)
