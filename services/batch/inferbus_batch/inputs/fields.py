"""A table's columns: which are sent, and the one type that each has in every row."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from inferbus.config.values import nearest
from inferbus.errors import InferbusError
from inferbus.step.expressions import Expression
from inferbus_batch.inputs.item import ReadOptions

Kind = Literal["integer", "number", "boolean", "text", "object"]


class Field(NamedTuple):
    name: str
    kind: Kind  # of its values, or of the items of its lists
    described: str
    is_list: bool = False
    has_nulls: bool = False


def body_expression(options: ReadOptions) -> Expression | None:
    return Expression(options.body, "--body", ["request"]) if options.body else None


def pick_columns(names: Sequence[str], options: ReadOptions, file_name: str, unsent: Collection[str] = ()) -> list[str]:
    """Returns the features: those asked for, those that `--body` reads, or all that are not kept."""
    paths = body.paths if (body := body_expression(options)) else set()
    read = sorted({path[1] for path in paths if len(path) > 1})
    for name in (*options.columns, *options.keep, *options.text, *options.numbers, *read):
        if names.count(name) != 1:
            problem = "has two columns named" if name in names else "has no column"
            raise InferbusError(f"{file_name} {problem} `{name}`; {nearest(name, names)}")
    features = list(options.columns) or [name for name in names if name not in (*options.keep, *unsent)]
    if read:
        reads_all = any(len(path) < 2 for path in paths)
        features = [*features, *(name for name in read if name not in features)] if reads_all else read
    if not features:
        raise InferbusError("every column is kept, so none is left to send; name the features with --columns")
    if len(set(features)) < len(features):
        raise InferbusError(f"{file_name} has two columns with one name; rename one, or pick others with --columns")
    return features


def check_same(names: Sequence[str], file_name: str, first_names: Sequence[str], first_name: str) -> None:
    """Refuses a part of a data set whose columns differ from the others', in anything but order."""
    if sorted(names) != sorted(first_names):
        odd = min(set(names) ^ set(first_names), default=None)
        has, lacks = (file_name, first_name) if odd in names else (first_name, file_name)
        cause = f"{has} has the column `{odd}`, and {lacks} does not" if odd else f"{file_name} repeats a column"
        raise InferbusError(f"the files' columns disagree: {cause}; score them apart, or pick files with a glob")
