"""Requests that ask for a stream, and the check of their chunks. Every call's tokens have a mark of their own."""

import json
from collections import defaultdict

from tests.chaos.checker import Checker
from tests.chaos.load import Load, key_of, row_of

NAME = "talker"


class StreamLoad(Load):
    more_headers = (("inferbus-stream", b"true"),)

    def _record(self, number):
        return json.dumps({"messages": [{"role": "user", "content": str(row_of(number))}]}).encode(), key_of(number)


def tokens_for(row, mark):
    return [f"{mark}:{part} " for part in ("the", "answer", row + 1)]


class StreamChecker(Checker):
    """A result must be one call's whole answer, and the chunks of a call must hold only that call's tokens."""

    def __init__(self, settings, acknowledged, *, exactly_once):
        super().__init__(settings, NAME, acknowledged, exactly_once=exactly_once)
        self._others = [f"inferbus.{NAME}.chunks"]
        self.chunks = defaultdict(list)  # by request and call

    def _output_for(self, row):
        return "".join(tokens_for(row, "MARK"))

    def _output_in(self, result):
        text = result["output"] and result["output"]["choices"][0]["message"]["content"]
        return text and text.replace(text.partition(":")[0], "MARK")

    def see(self, message):
        if message.topic() in self._others:
            chunk = json.loads(message.value())
            self.chunks[int(chunk["id"]), chunk["call"]].append(chunk)
        else:
            super().see(message)

    def broken_promises(self):
        spliced = [number for (number, _), chunks in self.chunks.items() if not _is_of_one_call(number, chunks)]
        return super().broken_promises() | ({"a stream that is not one call's": spliced} if spliced else {})


def _is_of_one_call(number, chunks):
    """The first event has the role, and the tokens follow it."""
    texts = {
        (place, event["choices"][0]["delta"].get("content"))
        for chunk in chunks
        for place, event in enumerate(chunk["events"], start=chunk["first"])
        if event["choices"] and event["choices"][0]["delta"].get("content")
    }
    mark = next((text.partition(":")[0] for _, text in texts), "")
    wanted = set(enumerate(tokens_for(row_of(number), mark), start=1))
    return texts == wanted if any(chunk["end"] == "whole" for chunk in chunks) else texts <= wanted
