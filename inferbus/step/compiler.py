"""Turns a JMESPath tree into nested functions, which run several times faster than jmespath's interpreter.

Only the common kinds of node are compiled. The interpreter still runs the rest, and every function.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.visitor import Options, TreeInterpreter

from inferbus.payload import exact, jsontext

Compiled = Callable[[Any], Any]


class _Functions(Functions):
    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        result = super().call_function(function_name, resolved_args)
        return exact.finite_or_named(result) if type(result) is float else result

    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        return value if isinstance(value, str) else exact.dumps(value).decode()

    @signature({"types": []})
    def _func_to_json(self, value: Any) -> str:
        return jsontext.strict_line(exact.dumps(value)).decode()

    @signature({"types": ["array"], "variadic": True})
    def _func_zip(self, *lists: list[Any]) -> list[list[Any]]:
        if len(lengths := {len(each): None for each in lists}) > 1:
            raise ValueError(f"`zip` takes lists of one length, not of {' and '.join(map(str, lengths))} items")
        return [list(items) for items in zip(*lists, strict=True)]

    @signature({"types": ["string", "null"]}, {"types": ["string"]})
    def _func_split(self, text: str | None, separator: str) -> list[str] | None:
        if text is None:
            return None
        return (text.split(separator) if separator else list(text)) if text else []

    @signature({"types": ["string", "null"]})
    def _func_from_json(self, text: str | None) -> Any:
        if text is None:
            return None
        try:
            jsontext.check_depth(encoded := text.encode(errors="surrogatepass"))
            return exact.loads(encoded)
        except jsontext.NotJson as error:
            raise ValueError(f"`from_json` was given a string that is not JSON: {error}") from None


FUNCTIONS = _Functions()
_INTERPRETER: Any = TreeInterpreter(Options(custom_functions=FUNCTIONS))


def is_true(value: Any) -> bool:
    return bool(value) or (value is not False and isinstance(value, int | float))  # in JMESPath, 0 is true


def compile_node(node: Any) -> Compiled:
    kind, value, children = node["type"], node.get("value"), node["children"]
    match kind:
        case _ if steps := steps_of(node):
            return _lookup(steps)
        case "literal":
            return lambda _: value
        case "subexpression" | "index_expression" | "pipe" | "key_val_pair":
            return _chain([compile_node(child) for child in children])
        case "multi_select_list":
            items = [compile_node(child) for child in children]
            if len(items) == 1:
                return lambda given: None if given is None else [items[0](given)]
            return lambda given: None if given is None else [item(given) for item in items]
        case "multi_select_dict":
            if len(children) == 1:
                name, only = children[0]["value"], compile_node(children[0])
                return lambda given: None if given is None else {name: only(given)}
            return _object([(child["value"], compile_node(child)) for child in children])
        case "or_expression" | "and_expression":
            (left, right), settles = map(compile_node, children), kind == "or_expression"
            return lambda given: first if is_true(first := left(given)) is settles else right(given)
        case "comparator":
            return _comparison(value, *map(compile_node, children))
        case "function_expression":
            arguments = [compile_node(child) for child in children]
            if value == "merge":
                return _merging(arguments)
            return lambda given: FUNCTIONS.call_function(value, [argument(given) for argument in arguments])
    return partial(_INTERPRETER.visit, node)


def steps_of(node: Any) -> list[str | int] | None:
    """Returns the names and indexes of a plain path, such as `a.b[0]`."""
    if node["type"] in ("field", "index"):
        return [node["value"]]
    if node["type"] not in ("subexpression", "index_expression"):
        return None
    parts = [steps_of(child) for child in node["children"]]
    return [step for part in parts for step in part or ()] if all(parts) else None


def _lookup(steps: list[str | int]) -> Compiled:
    def look_up(given: Any) -> Any:
        try:
            for step in steps:
                given = None if type(given) is str else given[step]
        except (LookupError, TypeError):
            return None
        return given

    def look_up_field(given: Any) -> Any:
        try:
            return given[first]
        except (LookupError, TypeError):
            return None

    def look_up_inner_field(given: Any) -> Any:
        try:
            return given[first][last]
        except (LookupError, TypeError):
            return None

    first, last = steps[0], steps[-1]
    if len(steps) > 2 or int in map(type, steps):  # only an index could be taken of a string by mistake
        return look_up
    return look_up_field if len(steps) == 1 else look_up_inner_field


def _object(pairs: list[tuple[str, Compiled]]) -> Compiled:
    def make(given: Any) -> Any:
        if given is None:
            return None
        made = {}
        for name, item in pairs:  # a comprehension would cost a call more
            made[name] = item(given)
        return made

    return make


def _chain(steps: list[Compiled]) -> Compiled:
    if len(steps) == 1:
        return steps[0]
    before, last = _chain(steps[:-1]), steps[-1]
    return lambda given: last(before(given))


def _comparison(name: str, left: Compiled, right: Compiled) -> Compiled:
    compare = _INTERPRETER.COMPARATOR_FUNC[name]
    if name in ("eq", "ne"):
        return lambda given: compare(left(given), right(given))
    ordered = str, int, float, exact.Number

    def order(given: Any) -> Any:
        first, second = left(given), right(given)
        return compare(first, second) if type(first) in ordered and type(second) in ordered else None

    return order


def _merging(arguments: list[Compiled]) -> Compiled:
    def merge(given: Any) -> Any:
        merged: dict[str, Any] = {}
        for argument in arguments:
            if type(each := argument(given)) is not dict:  # jmespath would read a list of pairs as an object
                raise JMESPathTypeError("merge", each, exact.kind_of(each), ["object"])
            merged |= each
        return merged

    return merge
