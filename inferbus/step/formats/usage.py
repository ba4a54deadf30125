"""Keeps account of the tokens of outcomes that do not reach the result topic as results."""

from inferbus.engine.request import NOTHING, Failure, Write
from inferbus.kafka.errors import NO_BROKER
from inferbus.payload import jsontext
from inferbus.step.formats.format import Inference
from inferbus.step.formats.native import Native
from inferbus_schemas import headers as h


class UsageLog:
    """Writes such an outcome's result, without its output, to the name's usage topic."""

    def __init__(self, native: Native) -> None:
        self._native = native
        self.topic = native.topics.usage
        self.has_topic = False  # a service that may not create it does without

    def writes(self, request: Inference) -> list[Write]:
        native, topics = self._native, self._native.topics
        has_result = topics.has_all_results or not request.event or type(request.answer) is Failure
        if has_result and not request.reply_to and topics.dialect == "native":
            return []
        if not (self.has_topic and any(timing.usage for timing in request.timings)):
            return []
        result = native.result(request)
        result.output = result.output_ref = result.content_type = None
        status = result.status.encode()
        headers = [*native.copied_headers(request, status), (h.ID, request.id), (h.STATUS, status)]
        return [Write(self.topic, request.record.key, jsontext.encode(result), headers, fallback=_do_without)]


def _do_without(write: Write, error: Exception) -> Write | None:
    """Gives up a usage record that is refused, since it must not hold up its request."""
    return None if isinstance(error, NO_BROKER) else NOTHING
