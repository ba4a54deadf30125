"""Kafka Connect's and Debezium's own types, which travel as counts and as base64, read as the values they stand for."""

import base64
import re
from decimal import Decimal
from typing import Any

from inferbus.payload import exact
from inferbus.registry.avro_scalars import Convert, scalar

VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"

# Each is named by the Avro logical type that reads alike. Debezium's timestamps have no time zone.
_TIMES = {
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time-millis",
    "org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
    "io.debezium.time.Date": "date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.NanoTime": "time-nanos",
    "io.debezium.time.Timestamp": "local-timestamp-millis",
    "io.debezium.time.MicroTimestamp": "local-timestamp-micros",
    "io.debezium.time.NanoTimestamp": "local-timestamp-nanos",
}


def time_reader(logical_type: str) -> Convert:
    """Returns what reads a count as text. A value that is text already, by the connector's settings, stays so."""
    read = scalar({"type": "long", "logicalType": logical_type}).read
    assert read
    return lambda value: read(value) if type(value) is int else value


def decimal_reader(scale: int) -> Convert:
    """Returns what reads base64 as a number. It raises ValueError for any other text."""
    return lambda value: exact.decimal(base64.b64decode(value, validate=True), scale) if type(value) is str else value


def is_variable_decimal(value: Any) -> bool:
    is_pair = type(value) is dict and value.keys() == {"scale", "value"}
    return is_pair and type(value["scale"]) is int and type(value["value"]) is str


def variable_decimal(value: Any) -> Any:
    return decimal_reader(value["scale"])(value["value"]) if is_variable_decimal(value) else value


def _duration_reader(digits: int) -> Convert:
    def read(ticks: Any) -> Any:
        if type(ticks) not in (int, float):
            return ticks
        return f"{'-' if ticks < 0 else ''}PT{Decimal(abs(ticks)).scaleb(-digits).normalize():f}S"

    return read


READERS: dict[str, Convert] = {
    **{name: time_reader(logical_type) for name, logical_type in _TIMES.items()},
    "io.debezium.time.MicroDuration": _duration_reader(6),
    "io.debezium.time.NanoDuration": _duration_reader(9),
    VARIABLE_DECIMAL: variable_decimal,
}


def declared_reader(declared: str) -> Convert:
    """Returns the reader for an entry of `source.types`, which also reads each item of an array."""
    if declared == "plain":
        return lambda value: value
    if scale := re.fullmatch(r"decimal\((.+)\)", declared):
        one = decimal_reader(int(scale[1]))
    else:
        one = time_reader(declared.replace("timestamp", "local-timestamp"))

    def read(value: Any) -> Any:
        return list(map(read, value)) if type(value) is list else one(value)

    return read
