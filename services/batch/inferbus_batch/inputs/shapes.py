"""Makes one row into a request of one row, for V1, V2, Seldon or plain JSON."""

from collections.abc import Callable, Sequence
from math import nan
from typing import Any

from inferbus.client.arrays import v2_request
from inferbus.config.values import nearest
from inferbus.errors import InferbusError
from inferbus.payload import jsontext
from inferbus_batch.inputs.item import ReadOptions

_BY_PROTOCOL = {"v1": "v1", "tfserving": "v1", "torchserve": "v1", "v2": "v2", "seldon": "seldon"}


def shape_for(options: ReadOptions) -> str | None:
    return options.shape or _BY_PROTOCOL.get(options.protocol or "")


def value_request(value: bytes, options: ReadOptions) -> bytes:
    """For a row that is already JSON."""
    match shape_for(options):
        case "v1":
            return b'{"instances":[%b]}' % value
        case "seldon":
            return b'{"data":{"ndarray":[%b]}}' % value
        case "v2":
            row = jsontext.loads(value)
            return _v2(row if isinstance(row, dict) else {options.input_name: row}, options)
    return value


def pick_columns(names: Sequence[str], options: ReadOptions, file_name: str) -> list[str]:
    """The features: those asked for, or all that are not kept."""
    for name in (*options.columns, *options.keep):
        if names.count(name) != 1:
            problem = "has two columns named" if name in names else "has no column"
            raise InferbusError(f"{file_name} {problem} `{name}`; {nearest(name, names)}")
    features = list(options.columns) or [name for name in names if name not in options.keep]
    if not features:
        raise InferbusError("every column is kept, so none is left to send; name the features with --columns")
    if len(set(features)) < len(features):
        raise InferbusError(f"{file_name} has two columns with one name; rename one, or pick others with --columns")
    return features


def row_shaper(
    names: Sequence[str], options: ReadOptions, *, numeric: bool, integers: bool
) -> Callable[[list[Any]], bytes]:
    shape = shape_for(options) or (options.protocol and "json")
    if not shape:
        raise InferbusError("say how a row becomes a request, with --as v1, v2, seldon or json")
    # A lone column of text or of arrays is the row itself.
    bare = len(names) == 1 and not numeric

    def shaped(values: list[Any]) -> bytes:
        if shape == "json":
            return jsontext.dumps(dict(zip(names, values, strict=True)))
        if shape == "v2" and not numeric:
            return _v2(dict(zip([options.input_name] if bare else names, values, strict=True)), options)
        if shape == "v2":
            data = [nan if value is None else value for value in values]
            datatype = options.datatype or ("INT64" if integers else "FP64")
            tensor = {"name": options.input_name, "shape": [1, len(data)], "datatype": datatype, "data": data}
            return jsontext.dumps({"inputs": [tensor]})
        rows = values if bare else [values]
        return jsontext.dumps({"instances": rows} if shape == "v1" else {"data": {"names": names, "ndarray": rows}})

    return shaped


def _v2(columns: dict[str, Any], options: ReadOptions) -> bytes:
    request = v2_request({name: [nan if value is None else value] for name, value in columns.items()})
    for tensor in request["inputs"]:
        if options.datatype and tensor["datatype"] != "BYTES":
            tensor["datatype"] = options.datatype
    return jsontext.dumps(request)
