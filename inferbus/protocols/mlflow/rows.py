"""Calls an MLflow model with rows that are shaped by its signature. An error names a column, and never a value."""

import base64
import logging
import os
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from mlflow import pyfunc
from mlflow.exceptions import MlflowException

from inferbus.errors import InvalidRequest
from inferbus.payload.exact import kind_of
from inferbus.transport.function_outputs import Misuse, as_list

os.environ["MLFLOW_DISABLE_SCHEMA_DETAILS"] = "true"

_KINDS = {"b": (bool,), "i": (int, float), "u": (int, float), "f": (int, float), "U": (str,), "O": (str,)}


class Predictor:
    def __init__(self, path: str, params: dict[str, Any]) -> None:
        self._model = pyfunc.load_model(path)
        self._params = params or None
        schema = self._model.metadata.get_input_schema()
        self._specs: list[Any] = schema.inputs if schema else []
        self._takes_tensors = bool(schema and schema.is_tensor_spec())
        self._is_named = bool(schema and schema.has_input_names())
        logging.getLogger("mlflow").setLevel(logging.ERROR)  # its warnings may quote a row

    def __call__(self, rows: list[Any]) -> list[Any]:
        """Rows with different fields go in separate calls, so that no row's answer depends on its batch."""
        if self._specs:
            rows = [self._fields_of(row) for row in rows]
        alike: defaultdict[Any, list[int]] = defaultdict(list)
        for place, row in enumerate(rows):
            alike[tuple(row) if isinstance(row, dict) else type(row)].append(place)
        answers: dict[int, Any] = {}
        for places in alike.values():
            found = self._predict(self._shaped([rows[place] for place in places]))
            if not isinstance(found, list) or len(found) != len(places):
                raise Misuse(f"the model was given {len(places)} rows, and did not return an answer for each")
            answers.update(zip(places, found, strict=True))
        return [answers[place] for place in range(len(rows))]

    def _predict(self, given: Any) -> Any:
        try:
            found = self._model.predict(given, params=self._params)
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE" or "enforce schema" in str(error.message):
                raise InvalidRequest(f"the row does not fit the model's signature, which is {self._specs}") from None
            raise Misuse(
                f"MLflow failed with {error.error_code}; its words are left out, as they may quote the row"
            ) from None
        if isinstance(found, dict):  # named tensors
            return [dict(zip(found, each, strict=True)) for each in zip(*map(as_list, found.values()), strict=True)]
        return as_list(found)

    def _fields_of(self, row: Any) -> dict[Any, Any]:
        """Returns the row's value for each input of the signature, by its name or its place."""
        specs, names = self._specs, [spec.name for spec in self._specs] if self._is_named else range(len(self._specs))
        if self._is_named and isinstance(row, dict):
            if missing := [s.name for s in specs if s.name not in row and getattr(s, "required", True)]:
                raise InvalidRequest(f"the row has no `{missing[0]}`; the model takes {', '.join(map(str, names))}")
            is_wanted = {spec.name: getattr(spec, "required", True) for spec in specs}
            return {name: row[name] for name in names if is_wanted[name] or row.get(name) is not None}
        if isinstance(row, dict) and (len(specs) > 1 or self._takes_tensors):
            row = list(row.values())  # as a table's columns come
        if len(specs) == 1:
            return {names[0]: row}
        if not isinstance(row, list) or len(row) != len(specs):
            raise InvalidRequest(f"the model takes {len(specs)} values in a row; give an object or a list of them")
        return dict(zip(names, row, strict=True))

    def _shaped(self, rows: list[Any]) -> Any:
        if not self._specs:
            return (
                pd.DataFrame(rows) if isinstance(rows[0], dict) else np.array(rows) if type(rows[0]) is list else rows
            )
        specs = {spec.name if self._is_named else place: spec for place, spec in enumerate(self._specs)}
        make = _tensor if self._takes_tensors else _column
        columns = {name: make([row[name] for row in rows], specs[name], f"`{name}`") for name in rows[0]}
        if not self._takes_tensors:
            return pd.DataFrame(columns, index=range(len(rows)))
        return columns if self._is_named else columns[0]


def _column(values: list[Any], spec: Any, subject: str) -> Any:
    kind = getattr(spec.type, "name", "")
    try:
        if kind == "datetime":
            return pd.to_datetime(pd.Series(values, dtype="string"), format="ISO8601", utc=True).dt.tz_localize(None)
        if kind == "binary":
            return [base64.b64decode(each["b64"] if isinstance(each, dict) else each, validate=True) for each in values]
    except (ValueError, TypeError, KeyError):
        raise InvalidRequest(f"{subject} must be {'base64' if kind == 'binary' else 'a time in ISO 8601'}") from None
    if kind in ("boolean", "integer", "long", "float", "double", "string"):
        return _exactly(values, np.dtype(object) if kind == "string" else spec.type.to_numpy(), subject, kind)
    return pd.Series([_nested(each, spec.type, subject) for each in values], dtype=object)


def _nested(value: Any, kind: Any, subject: str) -> Any:
    """JSON does not tell 1 from 1.0, and MLflow does."""
    if isinstance(value, list) and hasattr(kind, "dtype"):
        return [_nested(each, kind.dtype, subject) for each in value]
    if isinstance(value, dict) and hasattr(kind, "value_type"):
        return {name: _nested(each, kind.value_type, subject) for name, each in value.items()}
    if isinstance(value, dict):
        kinds = {each.name: each.dtype for each in getattr(kind, "properties", ())}
        return {name: _nested(each, kinds.get(name), subject) for name, each in value.items()}
    if value is not None and getattr(kind, "name", "") in ("integer", "long", "float", "double"):
        return _exactly([value], kind.to_numpy(), subject, kind.name)[0]
    return value


def _tensor(values: list[Any], spec: Any, subject: str) -> Any:
    subject = subject if spec.name else "the row"
    cells, wanted = np.array(values, dtype=object), spec.shape[1:]
    if cells.shape[1:] == (1,) and not wanted:
        cells = cells[:, 0]
    elif not cells.shape[1:] and wanted == (1,):
        cells = cells[:, None]
    if len(wanted) != cells.ndim - 1 or any(
        want not in (-1, got) for want, got in zip(wanted, cells.shape[1:], strict=True)
    ):
        raise InvalidRequest(f"{subject} must have the shape {list(wanted)}, not {list(cells.shape[1:])}")
    return _exactly(cells.ravel().tolist(), spec.type, subject, str(spec.type)).reshape(cells.shape)


def _exactly(values: list[Any], dtype: Any, subject: str, kind: str) -> Any:
    """Only a float takes the nearest number that it has. A null is NaN there, and stays null in text."""
    for value in values:
        if type(value) not in _KINDS.get(dtype.kind, (type(value),)) and not (value is None and dtype.kind in "fO"):
            raise InvalidRequest(f"{subject} is {kind_of(value)}, and the model takes {kind}")
        if dtype.kind in "iu" and not (value % 1 == 0 and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max):
            raise InvalidRequest(f"{subject} has a fraction or is too large, and the model takes {kind}")
    return np.array(values, dtype=dtype)
