"""Jinja templates for prompts, in Jinja's sandbox. Only the operator's text is ever compiled, and never an event's."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inferbus.errors import ConfigError, InvalidRequest, TooLarge
from inferbus.payload import exact
from inferbus.step import hints
from inferbus.step.hints import Path

MAX_CHARACTERS = 16 * 2**20

_CALLED = "$call "  # before the name of a method, which a field of that name must not hide


def _as_json(value: Any, indent: int | None = None) -> str:
    """Writes a value as JSON.

    Jinja's own `tojson` is for HTML, so it would escape quotes and every letter outside ASCII.
    """
    text = exact.dumps(value)
    return (msgspec.json.format(text, indent=indent) if indent else text).decode()


def _as_text(value: Any) -> Any:
    """Returns a value as a template should write it, since Python's spellings, such as None and True, are not the
    event's.
    """
    return _as_json(value) if value is None or isinstance(value, bool | float | dict | list) else value


class _Environment(ImmutableSandboxedEnvironment):
    """An object's names are its fields, so `request.items` is never Python's method unless it is called."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if attribute.startswith(_CALLED) or type(obj) not in (dict, list, str):
            found = super().getattr(obj, name := attribute.removeprefix(_CALLED))
            return self._missing(obj, name) if _is_plainly_undefined(found) else found
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        try:
            return obj[argument]
        except (LookupError, TypeError):
            return self._missing(obj, argument)

    def _missing(self, holder: Any, name: Any) -> Undefined:
        if isinstance(name, Undefined):
            return name
        return self.undefined(f"{exact.kind_of(holder)} has no field `{exact.name_in_message(name)}`")


def _is_plainly_undefined(value: Any) -> bool:
    return isinstance(value, Undefined) and value._undefined_exception is UndefinedError


class _Missing(StrictUndefined):
    __slots__ = ()
    __repr__ = StrictUndefined._fail_with_undefined_error  # or `~` would write a list of them as "[Undefined]"


_JINJA = _Environment(undefined=_Missing, finalize=_as_text, trim_blocks=True, lstrip_blocks=True)
_JINJA.filters["tojson"] = _as_json


class Template:
    def __init__(self, text: str, place: str, names: Collection[str]) -> None:
        """Raises ConfigError. `names` are those that it may read."""
        self.place = place
        try:
            tree = _JINJA.parse(text)
            read = meta.find_undeclared_variables(tree)
            self.paths = {path for path in _paths(tree) if path[0] in read}
            for call in tree.find_all(nodes.Call):
                if isinstance(call.node, nodes.Getattr):
                    call.node.attr = _CALLED + call.node.attr
            self._compiled = _JINJA.from_string(tree)
        except TemplateSyntaxError as error:
            raise ConfigError(f"{place}, line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise ConfigError(f"{place}: it is nested too deeply") from None
        if list(meta.find_referenced_templates(tree)):
            raise ConfigError(f"{place}: a template cannot include, import or extend another; put it all in one")
        for name in sorted(read - set(names)):
            raise ConfigError(f"{place}: nothing is named `{name}` at this point; {hints.for_name(name, '', names)}")

    def render(self, known: dict[str, Any]) -> str:
        """Raises InvalidRequest, whose words quote no value."""
        parts, size = [], 0
        try:
            for part in self._compiled.generate(known):
                parts.append(part)
                if (size := size + len(part)) > MAX_CHARACTERS:
                    raise TooLarge(f"{self.place} gives over {MAX_CHARACTERS:,} characters; use `truncate` in it")
        except UndefinedError as error:
            raise InvalidRequest(f"{self.place}: {self._what_is_missing(str(error), known)}") from None
        except SecurityError:
            raise InvalidRequest(f"{self.place} does what the sandbox forbids, such as changing a value") from None
        except TooLarge:
            raise
        except Exception as error:
            fields = ", ".join(
                f"`{'.'.join(path)}` is {exact.kind_of(hints.value_at(known, path))}" for path in sorted(self.paths)
            )
            raise InvalidRequest(f"{self.place} failed with a {type(error).__name__}; {fields:.300}") from None
        return "".join(parts)

    def _what_is_missing(self, words: str, known: dict[str, Any]) -> str:
        """Gives the field's whole path where the template spells that out."""
        ending = words.partition(" has ")[2]
        for path in sorted(self.paths) if ending else ():
            if (absent := hints.absence(known, path)) and ending in absent[0]:
                return absent[0]
        return words


def _paths(node: nodes.Node) -> Iterator[Path]:
    """Yields each name that the template reads, with the fields that follow it."""
    if path := _path_of(node):
        yield path
        return
    for child in node.iter_child_nodes():
        is_method = isinstance(node, nodes.Call) and child is node.node
        yield from _paths(child.node if is_method and isinstance(child, nodes.Getattr) else child)


def _path_of(node: nodes.Node) -> Path | None:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case nodes.Getattr(node=holder, attr=name) | nodes.Getitem(node=holder, arg=nodes.Const(value=str(name))):
            return (*path, name) if (path := _path_of(holder)) else None
    return None
