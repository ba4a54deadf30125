"""Lists what docs/reference/stability.md promises, one line for each thing. Run it on a release to add its file."""

import inspect
import pkgutil
from importlib import import_module

import click
from pydantic import BaseModel

import inferbus
import inferbus_schemas
from generate.schemas import TOPICS
from inferbus.cli.main import main
from inferbus.config import Config
from inferbus.config.protocols import BUILT_IN
from inferbus.telemetry.metrics import CATALOGUE
from inferbus_gateway.routes import ROUTES
from inferbus_schemas import headers

PROTOCOL_TYPES = "ModelProtocol", "Target", "Query", "Reply", "Readiness", "Description", "Unsplittable"


def commands(command, path="inferbus"):
    yield f"command {path}"
    for parameter in command.params:
        yield from (f"flag {path} {name}" for name in parameter.opts + parameter.secondary_opts)
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), f"{path} {name}")


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in getattr(annotation, "__args__", ()):
        yield from sections_in(inner)


def keys(section, path=""):
    for name, field in section.model_fields.items():
        yield f"key {path}{name}"
        for inner in sections_in(field.annotation):
            yield from keys(inner, f"{path}{name}.")


def without_names():
    yield from commands(main)
    yield from keys(Config)
    yield from (" ".join(["metric", entry.name, entry.kind, *entry.labels]) for entry in CATALOGUE)
    yield from (f"header {value}" for name, value in vars(headers).items() if name.isupper() and type(value) is str)
    yield from (f"topic {topic[0]}" for topic in TOPICS.values())
    for route in ROUTES:
        yield f"route {route.method} {route.path}"
        yield from (f"parameter {route.method} {route.path} {name}" for name in route.query)


def with_methods(path):
    """Yields a function or a class, and a class's public methods, each with its arguments."""
    value = pkgutil.resolve_name(path)
    members = {path: value}
    for name, member in vars(value).items() if inspect.isclass(value) else ():
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            members[f"{path}.{name}"] = member
    for name, member in members.items():
        arguments = inspect.signature(member).parameters if inspect.isfunction(member) else ()
        yield " ".join(["name", name, *arguments])


def names():
    paths = [f"inferbus:{name}" for name in inferbus.__all__]
    paths += ["inferbus.errors:InvalidRequest", "inferbus.protocols.v1:V1.path"]
    paths += [f"inferbus.protocols.base:{name}" for name in PROTOCOL_TYPES]
    for found in pkgutil.iter_modules(inferbus_schemas.__path__, "inferbus_schemas."):
        for name, value in vars(import_module(found.name)).items():
            if not name.startswith("_") and getattr(value, "__module__", None) == found.name:
                paths.append(f"{found.name}:{name}")
    for path in paths:
        yield from with_methods(path)
    for traits in BUILT_IN.values():
        yield from (f"name inferbus.protocols.{path}" for path in (traits.over_http, traits.over_grpc) if path)


if __name__ == "__main__":
    print("\n".join(sorted({*without_names(), *names()})))
