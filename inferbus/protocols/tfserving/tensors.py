"""The JSON of TensorFlow Serving's REST API, to and from the tensors of its gRPC one."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferbus.payload import media
from inferbus.protocols.tfserving import arrays

_ALLOWED: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "O": {str, dict}}  # by numpy's kinds


def inputs_from_json(request: dict[str, Any], signature: Any) -> dict[str, Any]:
    """Returns a TensorProto for each input, but those with defaults may be left out. Raises ValueError for a misfit."""
    names = sorted(signature.inputs)
    required = [name for name in names if name not in signature.defaults]
    if ("instances" in request) == ("inputs" in request):
        raise ValueError("give either `instances` or `inputs`")
    if "inputs" in request:
        columns = request["inputs"]
    elif not isinstance(rows := request["instances"], list) or not rows:
        raise ValueError("`instances` must be a list with at least one row")
    elif any(map(_is_named, rows)):
        if not all(_is_named(row) and row.keys() == rows[0].keys() for row in rows):
            raise ValueError(f"each instance must have the same inputs, of these: {', '.join(names)}")
        columns = {name: [row[name] for row in rows] for name in rows[0]}
    else:
        columns = rows
    if not _is_named(columns):
        columns = dict.fromkeys((required or names)[:1], columns)
    if not set(required) <= columns.keys() <= set(names):
        listed = (name if name in required else f"{name} (optional)" for name in names)
        raise ValueError(f"the signature takes these inputs: {', '.join(listed)}")
    return {name: _tensor(name, values, signature.inputs[name].dtype) for name, values in columns.items()}


def outputs_to_json(outputs: Mapping[str, Any], *, by_row: bool) -> dict[str, Any]:
    columns = {name: _values(name, arrays.to_array(outputs[name])) for name in sorted(outputs)}
    if len(columns) == 1:
        return {"predictions" if by_row else "outputs": columns.popitem()[1]}
    if not by_row:
        return {"outputs": columns}
    if len({len(column) if isinstance(column, list) else -1 - n for n, column in enumerate(columns.values())}) > 1:
        raise ValueError("the outputs differ in their first dimension; ask with `inputs`, not `instances`")
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and list(value) != ["b64"]


def _tensor(name: str, values: Any, datatype: int) -> Any:
    cells, dtype = np.array(values, object), arrays.dtype_of(datatype)
    type_name = "string" if dtype.hasobject else dtype.name
    if not set(map(type, cells.flat)) <= _ALLOWED.get(dtype.kind, {int, float}):
        raise ValueError(f"input `{name}` must be a rectangular array of {type_name}")
    try:
        if dtype.hasobject:
            encoded = [
                base64.b64decode(v["b64"], validate=True) if isinstance(v, dict) else v.encode() for v in cells.flat
            ]
            return arrays.to_proto(np.array(encoded, object).reshape(cells.shape), datatype)
        with np.errstate(over="raise"):
            return arrays.to_proto(np.array(values, dtype), datatype)
    except (OverflowError, FloatingPointError):
        raise ValueError(f"input `{name}` does not fit {type_name}: a value is out of range") from None
    except (KeyError, TypeError, ValueError):
        raise ValueError(f'input `{name}` does not fit {type_name}: give text, or base64 in {{"b64": …}}') from None


def _values(name: str, array: NDArray[Any]) -> Any:
    if array.dtype == np.float32:
        return array.astype(str).astype(float).tolist()  # the shortest digits, as the REST API writes them
    if array.dtype != object:
        return array.tolist()
    binary = name.endswith("_bytes") or not all(map(media.is_utf8, array.flat))
    cells = [{"b64": base64.b64encode(cell).decode()} if binary else cell.decode() for cell in array.flat]
    return np.array(cells, object).reshape(array.shape).tolist()
