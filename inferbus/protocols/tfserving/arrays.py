"""TensorProtos to and from numpy arrays. Each function raises ValueError for a tensor that it cannot convert."""

from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from inferbus.protocols.tfserving.stubs import tensor_pb2, types_pb2

# Each type's numpy form, and the field that holds its values when they are not raw.
_TYPES: dict[str, tuple[Any, str]] = {
    "DT_BOOL": ("bool", "bool_val"),
    "DT_INT8": ("int8", "int_val"),
    "DT_INT16": ("int16", "int_val"),
    "DT_INT32": ("int32", "int_val"),
    "DT_INT64": ("int64", "int64_val"),
    "DT_UINT8": ("uint8", "int_val"),
    "DT_UINT16": ("uint16", "int_val"),
    "DT_UINT32": ("uint32", "uint32_val"),
    "DT_UINT64": ("uint64", "uint64_val"),
    "DT_HALF": ("float16", "half_val"),
    "DT_BFLOAT16": (ml_dtypes.bfloat16, "half_val"),
    "DT_FLOAT": ("float32", "float_val"),
    "DT_DOUBLE": ("float64", "double_val"),
    "DT_STRING": (object, "string_val"),
}


def dtype_of(datatype: int) -> np.dtype[Any]:
    return _form_of(datatype)[0]


def to_proto(array: NDArray[Any], datatype: int) -> Any:
    tensor = tensor_pb2.TensorProto(dtype=datatype, tensor_shape={"dim": [{"size": size} for size in array.shape]})
    if array.dtype == object:
        tensor.string_val.extend(array.flat)
    else:
        tensor.tensor_content = array.tobytes()
    return tensor


def to_array(tensor: Any) -> NDArray[Any]:
    (dtype, field), shape = _form_of(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    given = list(getattr(tensor, field))
    values = np.array(given, "uint16").view(dtype) if field == "half_val" else np.array(given, dtype)
    # The last value stands for all that follow it, and with none they are all empty.
    filler = values[-1:] if given else np.array([b""] if dtype.hasobject else [0], dtype)
    return np.concatenate([values, filler.repeat(prod(shape) - len(given))]).reshape(shape)


def _form_of(datatype: int) -> tuple[np.dtype[Any], str]:
    if (name := types_pb2.DataType.Name(datatype)) not in _TYPES:
        raise ValueError(f"a tensor of {name} cannot be written as JSON; send a PredictRequest in protobuf")
    dtype, field = _TYPES[name]
    return np.dtype(dtype), field
