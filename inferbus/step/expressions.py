"""JMESPath expressions: checked at start, and asked which parts of their input they read."""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError

from inferbus.config.values import nearest
from inferbus.errors import ConfigError, InvalidRequest
from inferbus.step import hints
from inferbus.step.compiler import FUNCTIONS, Compiled, compile_node, is_true, steps_of
from inferbus.step.hints import Path

log = logging.getLogger(__name__)

ABSENCES_TO_WARN = 100
MAX_DEPTH = 100
_NEVER_QUOTED = "id", "key", "headers", "output", "error"

# In these, only the first child sees the input. The others see what it gives.
_CHAINS = {
    "subexpression",
    "index_expression",
    "projection",
    "value_projection",
    "filter_projection",
    "flatten",
    "pipe",
}


class Expression:
    def __init__(self, text: str, place: str, names: Collection[str]) -> None:
        self.place = place
        try:
            tree: Any = jmespath.compile(text).parsed
        except JMESPathError as error:
            raise ConfigError(
                f"{place}: {str(error).partition(', for expression')[0]}{hints.for_syntax(text)}"
            ) from None
        except RecursionError:
            tree = None
        if not tree or _is_deeper(tree, MAX_DEPTH):
            raise ConfigError(
                f"{place}: it is nested over {MAX_DEPTH} deep; for many alternatives, use `contains` with a list"
            )
        for node in _walk(tree):
            if node["type"] == "function_expression":
                _check_call(node["value"], len(node["children"]), place)
        self._compiled = compile_node(tree)
        self._tree = tree
        self.paths = set(_paths(tree))
        if () in self.paths:  # it sees everything, but must not see or hold on to what is only ours
            whole = self._compiled
            self._compiled = lambda known: whole({name: each for name, each in known.items() if name[0] != "$"})
        for name in sorted({path[0] for path in self.paths if path} - set(names)):
            raise ConfigError(f"{place}: nothing is named `{name}` at this point; {hints.for_name(name, text, names)}")
        for name in hints.quoted_names(text):
            if name in _NEVER_QUOTED:
                raise ConfigError(f"{place}: write '{name}' for the string, or {name} with no quotes for the value")
        self._unseen = dict.fromkeys(sorted(path for path in self.paths if len(path) > 1), 0)  # with their absences

    def value(self, known: dict[str, Any]) -> Any:
        if self._unseen:
            self._watch(known)
        try:
            return self._compiled(known)
        except JMESPathTypeError as error:  # whose own words quote the value
            raise InvalidRequest(f"{self.place}: {hints.for_wrong_type(error, known, self.paths)}") from None
        except (JMESPathError, TypeError, ValueError, OverflowError, RecursionError) as error:
            hint = f"; {hints.NUMBERS}, and use to_number for text" if "not supported between" in str(error) else ""
            raise InvalidRequest(f"{self.place}: {str(error)[:300]}{hint}") from None

    @property
    def quickest(self) -> Compiled:
        """Evaluates as `value` does, for a caller that has no use for the words of an error."""
        return self.value if self._unseen else self._compiled

    def inspected(self, *, is_written: bool) -> set[Path]:
        """Returns the paths whose values it needs parsed. What it only copies into JSON that `is_written` is not."""
        return set(_inspected(self._tree, is_copied=False)) if is_written else self.paths

    def required(self, known: dict[str, Any]) -> Any:
        if (value := self.value(known)) is None:
            absent = filter(None, (hints.absence(known, path) for path in sorted(self.paths)))
            why, _ = next(absent, ("check it against the request and what the models return", False))
            raise InvalidRequest(f"{self.place} found nothing; {why}")
        return value

    def holds(self, known: dict[str, Any]) -> bool:
        return is_true(self.value(known))

    def _watch(self, known: dict[str, Any]) -> None:
        """Warns once of a field that is never there, since it reads as null with no error."""
        for path, count in list(self._unseen.items()):
            absent = hints.absence(known, path)
            is_unsettled = not absent[1] if absent else hints.value_at(known, path[:-1]) is None
            if is_unsettled and count < ABSENCES_TO_WARN:
                self._unseen[path] += 1
            else:
                del self._unseen[path]
                if absent:
                    log.warning("%s reads null, since so far %s", self.place, absent[0])


class OutputOfItems(Expression):
    """The `output` of a step with `each`. A list has no fields, so one that reads only fields is for each answer."""

    def __init__(self, text: str, place: str, names: Collection[str], own_name: str) -> None:
        super().__init__(text, place, names)
        self._names = "previous", own_name
        read = [path for path in self.paths if not path or path[0] in self._names]
        self._is_for_each = bool(read) and all(len(path) > 1 for path in read)

    def required(self, known: dict[str, Any]) -> Any:
        if not (self._is_for_each and type(answers := known["previous"]) is list):
            return super().required(known)
        of_one = super().required
        return [None if answer is None else of_one(known | dict.fromkeys(self._names, answer)) for answer in answers]


def prune(value: Any, paths: Iterable[Path]) -> Any:
    """Returns the parts of a value that lie on those paths."""
    paths = list(paths)
    if () in paths or not isinstance(value, dict):
        return value
    wanted = {path[0] for path in paths}
    return {key: prune(value[key], (path[1:] for path in paths if path[0] == key)) for key in value if key in wanted}


def _paths(node: Any) -> Iterator[Path]:
    kind, children = node["type"], node["children"]
    if kind == "field":
        yield (node["value"],)
    elif kind in ("identity", "current"):
        yield ()
    elif kind == "subexpression" and children[0]["type"] == "field":
        path: Path = ()
        for child in children:
            if child["type"] != "field":
                # `a.b[0]` reads a.b, but `a.{x: b}` must still find an `a` that is not null.
                yield from [path + rest for rest in _paths(child)] or [path]
                return
            path += (child["value"],)
        yield path
    elif kind in _CHAINS:
        yield from _paths(children[0])
    elif kind != "expref":
        for child in children:
            yield from _paths(child)


def _inspected(node: Any, *, is_copied: bool) -> Iterator[Path]:
    kind, steps = node["type"], steps_of(node)
    if steps and (len(steps) == 1 or (is_copied and len(steps) == 2)):
        return
    if kind in ("multi_select_dict", "multi_select_list", "key_val_pair"):
        yield from (path for child in node["children"] for path in _inspected(child, is_copied=True))
    elif kind == "function_expression" and node["value"] == "merge":
        yield from (path for child in node["children"] for path in _inspected(child, is_copied=False))
    else:
        yield from _paths(node)


def _is_deeper(node: Any, depth: int) -> bool:
    return not depth or any(_is_deeper(child, depth - 1) for child in node["children"] if isinstance(child, dict))


def _walk(node: Any) -> Iterator[Any]:
    yield node
    for child in node["children"]:
        if isinstance(child, dict):
            yield from _walk(child)


def _check_call(name: str, given: int, place: str) -> None:
    table: dict[str, Any] = FUNCTIONS.FUNCTION_TABLE
    if name not in table:
        raise ConfigError(f"{place}: there is no function `{name}`; {nearest(name, table)}")
    signature = table[name]["signature"]
    if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
        raise ConfigError(f"{place}: `{name}` takes {len(signature)} arguments, not {given}")
