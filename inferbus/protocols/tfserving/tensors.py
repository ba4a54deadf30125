"""The JSON of TensorFlow Serving's REST API, to and from the tensors of its gRPC one."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from inferbus.payload import media


def inputs_from_json(request: dict[str, Any], signature: Any) -> dict[str, Any]:
    """A TensorProto for each input of the signature. Raises ValueError for values that do not fit it."""
    names = sorted(signature.inputs)
    if ("instances" in request) == ("inputs" in request):
        raise ValueError("give either `instances` or `inputs`")
    if "inputs" in request:
        columns = request["inputs"]
    elif not isinstance(rows := request["instances"], list) or not rows:
        raise ValueError("`instances` must be a list with at least one row")
    elif any(map(_is_named, rows)):
        if not all(_is_named(row) and sorted(row) == names for row in rows):
            raise ValueError(f"each instance must have exactly these inputs: {', '.join(names)}")
        columns = {name: [row[name] for row in rows] for name in names}
    else:
        columns = rows
    if not _is_named(columns):
        columns = dict.fromkeys(names[:1], columns)
    if sorted(columns) != names:
        raise ValueError(f"the signature takes these inputs: {', '.join(names)}")
    return {name: _tensor(name, columns[name], tf.as_dtype(signature.inputs[name].dtype)) for name in names}


def outputs_to_json(outputs: Mapping[str, Any], *, by_row: bool) -> dict[str, Any]:
    columns = {name: _values(name, tf.make_ndarray(outputs[name])) for name in sorted(outputs)}
    if len(columns) == 1:
        return {"predictions" if by_row else "outputs": columns.popitem()[1]}
    if not by_row:
        return {"outputs": columns}
    if len({len(column) if isinstance(column, list) else -1 - n for n, column in enumerate(columns.values())}) > 1:
        raise ValueError("the outputs differ in their first dimension; ask with `inputs`, not `instances`")
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and list(value) != ["b64"]


def _tensor(name: str, values: Any, dtype: Any) -> Any:
    cells = np.array(values, object)
    allowed = (
        {bool} if dtype.is_bool else {int} if dtype.is_integer else {str, dict} if dtype == tf.string else {int, float}
    )
    if not set(map(type, cells.flat)) <= allowed:
        raise ValueError(f"input `{name}` must be a rectangular array of {dtype.name}")
    try:
        if dtype == tf.string:
            encoded = [
                base64.b64decode(v["b64"], validate=True) if isinstance(v, dict) else v.encode() for v in cells.flat
            ]
            return tf.make_tensor_proto(np.array(encoded, object).reshape(cells.shape), dtype)
        return tf.make_tensor_proto(np.array(values, dtype.as_numpy_dtype), dtype)
    except (OverflowError, KeyError, TypeError) as error:
        raise ValueError(f"input `{name}` does not fit {dtype.name}: {error}") from None


def _values(name: str, array: NDArray[Any]) -> Any:
    if array.dtype == np.float32:
        return array.astype(str).astype(float).tolist()  # the shortest digits, as the REST API writes them
    if array.dtype != object:
        return array.tolist()
    binary = name.endswith("_bytes") or not all(map(media.is_utf8, array.flat))
    cells = [{"b64": base64.b64encode(cell).decode()} if binary else cell.decode() for cell in array.flat]
    return np.array(cells, object).reshape(array.shape).tolist()
