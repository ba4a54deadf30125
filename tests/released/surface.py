"""Lists what programs may rely on, one line for each thing. Run it on a release to add that release's file."""

import inspect
import pkgutil
from importlib import import_module

import click
from pydantic import BaseModel

PACKAGES = "inferbus.client", "inferbus.config", "inferbus.cli", "inferbus.protocols", "inferbus.transport"
HELPERS = "clock compression errors jsontext loop media metrics payloads plugins processes redact steps tracing"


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


def modules():
    yield from ("inferbus", *PACKAGES, *(f"inferbus.{name}" for name in HELPERS.split()))
    for package in (*PACKAGES, "inferbus_schemas"):
        found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
        yield from (module.name for module in found if "_pb2" not in module.name)


def names(module):
    """Its `__all__`, and the functions and classes that it defines, with their methods and arguments."""
    for name in getattr(module, "__all__", ()):
        yield f"name {module.__name__}:{name}"
    for name, value in vars(module).items():
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__:
            members = vars(value).items() if inspect.isclass(value) else ()
            methods = {f"{name}.{each}": method for each, method in members if inspect.isfunction(method)}
            for path, member in ({name: value} | methods).items():
                if "._" not in path or path.endswith(".__init__"):
                    arguments = inspect.signature(member).parameters if inspect.isfunction(member) else ()
                    yield " ".join(["name", f"{module.__name__}:{path}", *arguments])


def without_names():
    from inferbus.metrics import CATALOGUE

    from inferbus.cli.main import main
    from inferbus.config import Config
    from inferbus_schemas import headers

    yield from commands(main)
    yield from keys(Config)
    yield from (" ".join(["metric", entry.name, entry.kind, *entry.labels]) for entry in CATALOGUE)
    yield from (f"header {value}" for name, value in vars(headers).items() if name.isupper() and type(value) is str)


if __name__ == "__main__":
    exported = (line for module in modules() for line in names(import_module(module)))
    print("\n".join(sorted({*without_names(), *exported})))
