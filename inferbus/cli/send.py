"""`inferbus send`."""

from __future__ import annotations

import re
import sys
from collections.abc import AsyncGenerator
from typing import IO, TYPE_CHECKING, Any

import click

from inferbus.cli.completion import known_names
from inferbus.cli.options import Invocation, command, duration

if TYPE_CHECKING:
    from inferbus.client.asynchronous import StreamPart
    from inferbus.config import Config

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a model's text must not steer the terminal


@command()
@click.argument("name", shell_complete=known_names)
@click.argument("body", required=False)
@click.option("--file", "-f", type=click.File("rb"), help="Read the body from a file.")
@click.option("--encoding", help="That of a file of text, such as cp1252. UTF-8 and UTF-16 need no mention.")
@click.option("--content-type", help="The body's type.  [default: application/json]")
@click.option("--key", help="The record's key.")
@click.option("--id", "id", help="The request's id. Unset means a new one.")
@click.option("--queue", help="One of the name's queues.  [default: default]")
@click.option("--method", help="predict, explain, feedback, or a route that the config names.")
@click.option("--version", help="A model version or label.")
@click.option(
    "--emit/--no-emit", default=None, help="Whether the outcome is emitted.  [default: only if NAME has no source]"
)
@click.option("--header", "-H", "headers", multiple=True, metavar="NAME=VALUE", help="May be repeated.")
@click.option("--deadline", type=duration, help="Drop the request if it is not served within this time.")
@click.option("--timeout", type=duration, default="30s", show_default=True, help="How long to wait.")
@click.option("--wait/--no-wait", default=True, help="With --no-wait, print the id and return.")
@click.option("--stream", is_flag=True, help="Print a language model's text as it comes, in place of the result.")
def send(
    invocation: Invocation,
    name: str,
    body: str | None,
    file: IO[bytes] | None,
    encoding: str | None,
    headers: list[str],
    **options: Any,
) -> None:
    """Send one request, and print its result.

    The body is BODY, --file or standard input. Where the time went is drawn on standard error.
    The exit status is 0 only if the result is ok.
    """
    from inferbus.runtime.loop import run

    if body not in (None, "-") and file:
        raise click.UsageError("give the body as an argument or with --file, not both")
    if body is None and not file and sys.stdin.isatty():
        raise click.UsageError("""give a body, such as '{"instances": [[1, 2]]}', or --file""")
    if malformed := [header for header in headers if "=" not in header]:
        raise click.UsageError(f"write --header {malformed[0]} as NAME=VALUE")
    if body is not None and body != "-":
        value = _bytes(body)
    else:
        value = _as_saved((file or sys.stdin.buffer).read(), options["content_type"], encoding)
    options["headers"] = {key: _bytes(text) for key, _, text in (header.partition("=") for header in headers)}
    run(_send(invocation.config(), name, value, **options))


async def _send(config: Config, name: str, value: bytes, *, wait: bool, timeout: float, **options: Any) -> None:
    from inferbus.cli.waterfall import waterfall
    from inferbus.client import AsyncClient
    from inferbus.kafka.connect import open_admin
    from inferbus.ops.names import why_unserved
    from inferbus.payload import jsontext

    async with open_admin(config.kafka) as admin:
        if warning := await why_unserved(admin, config, name):
            click.echo(f"Warning: {warning}", err=True)
    async with AsyncClient(config=config) as client:
        if not wait:
            click.echo(await client.send(name, value, **options))
            return
        if options["stream"]:
            await _print_stream(client.stream(name, value, timeout=timeout, **options))
            return
        result = await client.infer(name, value, timeout=timeout, **options)
    click.echo(jsontext.dumps(result))
    if len(result.timings) > 1 or sys.stderr.isatty():
        click.echo(waterfall(result), err=True)
    if result.error:
        raise click.ClickException(f"{result.error.code}: {result.error.message}")


async def _print_stream(parts: AsyncGenerator[StreamPart]) -> None:
    """Prints an answer as it comes. An answer with no text, such as a call of a tool, is printed as its result."""
    from contextlib import aclosing

    from inferbus.errors import StreamError
    from inferbus.payload import jsontext

    has_text = False
    try:
        async with aclosing(parts):
            async for part in parts:
                has_text |= bool(part.text)
                click.echo(_CONTROL_CHARACTER.sub("", part.text).encode(errors="replace"), nl=False)
                if part.result and not has_text:
                    click.echo(jsontext.dumps(part.result))
    except StreamError as error:
        raise click.ClickException(f"request {error.request_id}: {error}") from None
    finally:
        if has_text:
            click.echo()


def _as_saved(content: bytes, content_type: str | None, encoding: str | None) -> bytes:
    """Returns a file of JSON or text in UTF-8, however it was saved.

    Any other file, or one whose type names a charset, is unchanged.
    """
    from inferbus.payload import media, textfile

    if content_type and (media.kind_of(content_type) == "binary" or "charset" in content_type.lower()):
        return content
    encoding = textfile.encoding_of(content, encoding)
    try:
        return content.decode(textfile.codec_for(encoding)).encode()
    except UnicodeError:
        if textfile.is_binary(content.decode("latin-1")):
            return content
        raise click.ClickException(
            f"cannot read the body: {textfile.not_in(encoding)}, or give --content-type"
        ) from None


def _bytes(argument: str) -> bytes:
    return argument.encode(errors="surrogateescape")
