"""numpy arrays to request bodies, and back from results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from inferbus.errors import InferbusError
from inferbus_schemas.result import Result
from inferbus_schemas.tensors import NUMPY_TYPES

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_DATATYPES = {numpy_type: datatype for datatype, numpy_type in NUMPY_TYPES.items()}


def v2_request(inputs: dict[str, ArrayLike] | None = None, /, **named: ArrayLike) -> dict[str, Any]:
    """Returns a V2 request body with one input tensor for each array: `v2_request(pixels=images)`."""
    return {"inputs": [_tensor(name, values) for name, values in {**(inputs or {}), **named}.items()]}


def array_request(array: NDArray[Any], protocol: str) -> dict[str, Any]:
    """Returns the body for a bare array, whose first axis is the rows."""
    if protocol == "seldon":
        return {"data": {"ndarray": array}}
    return v2_request({"input-0": array}) if protocol == "v2" else {"instances": array}


def to_array(result: Result, name: str | None = None) -> NDArray[Any]:
    """Returns a result's predictions, or its V2 output of that name (by default the first)."""
    import numpy as np

    if result.error:
        raise InferbusError(f"request {result.id} has no output: {result.error.code}: {result.error.message}")
    output = result.output
    if isinstance(output, dict) and isinstance(output.get("outputs"), list) and "datatype" in output["outputs"][0]:
        tensors = {tensor["name"]: tensor for tensor in output["outputs"]}
        tensor = tensors.get(name or next(iter(tensors)))
        if tensor is None:
            raise InferbusError(f"there is no output named {name}; use one of: {', '.join(tensors)}")
        return np.array(tensor["data"], NUMPY_TYPES.get(tensor["datatype"], object)).reshape(tensor["shape"])
    if isinstance(output, dict) and isinstance(data := output.get("data"), dict):  # Seldon's
        if "tensor" in data:
            return np.array(data["tensor"]["values"], float).reshape(data["tensor"]["shape"])
        output = data.get("ndarray", output)
    if isinstance(output, dict):
        if (name or "predictions") not in output:
            raise InferbusError(f"the output has no `{name or 'predictions'}`; name one of: {', '.join(output)}")
        output = output[name or "predictions"]
    array = np.array(output)
    # A result spells NaN and Infinity as strings.
    mixed = array.dtype.kind == "U" and all(
        not isinstance(value, str) or value in ("NaN", "Infinity", "-Infinity")
        for value in np.array(output, object).flat
    )
    return array.astype(float) if mixed else array


def _tensor(name: str, values: ArrayLike) -> dict[str, Any]:
    import numpy as np

    array = np.asarray(values)
    datatype = "BYTES" if array.dtype.kind in "OSU" else _DATATYPES.get(array.dtype.name)
    if datatype is None:
        raise InferbusError(f"V2 has no datatype for {array.dtype}; convert `{name}` with astype()")
    data = [value.decode() if isinstance(value, bytes) else value for value in array.ravel().tolist()]
    return {"name": name, "shape": list(array.shape), "datatype": datatype, "data": data}
