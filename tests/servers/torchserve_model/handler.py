import json
import os

from ts.utils.util import PredictionException


def handle(data, context):
    if data is None:
        return None
    if context.get_request_header(0, "describe") == "True":
        return [{"sums": "rows of three"}]
    explain = context.get_request_header(0, "explain") == "True"
    return [answer(item, explain) for item in data]


def answer(item, explain):
    if isinstance(item, dict) and "datatype" in item:  # a whole tensor, from the kservev2 envelope
        return [answer(row, explain) for row in item["data"]]
    row = item.get("data") or item.get("body") if isinstance(item, dict) else item
    if isinstance(row, bytes | bytearray):
        if not row.startswith(b"["):
            return bytes(reversed(row))
        row = json.loads(row)
    if len(row) != 3:
        raise PredictionException("rows have three numbers", 400)
    if row == [6, 6, 6]:
        os._exit(1)
    if min(row) < 0:
        raise ValueError("a negative number")
    return [value / sum(row) for value in row] if explain else sum(row)
