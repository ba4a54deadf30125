"""The records that an outcome leads to on the topics of hooks and of the request log."""

import logging

import msgspec

from inferbus.config.forwarder import CALLBACK, HookSettings
from inferbus.engine.request import NOTHING, Write
from inferbus.kafka.errors import REFUSED, TOO_LARGE
from inferbus.kafka.records import without
from inferbus.kafka.writer import explain_unwritten
from inferbus.payload import exact, jsontext
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.step.formats.format import LOGGED, Format, Inference
from inferbus.step.formats.native import Native, as_logged
from inferbus.telemetry import metrics
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import Callback, Event

log = logging.getLogger(__name__)

_NOT_LOGGED = CREDENTIAL_HEADERS | {h.CALLBACK, h.CARRIED, h.PASS}  # a callback's URL may hold a token


class HookEvents:
    def __init__(self, native: Native, format: Format, settings: HookSettings) -> None:
        self._native = native
        self._format = format
        self._default_url = settings.callback.url
        self._hooks = dict(native.topics.hooks)  # by topic
        self._callbacks = native.topics.hook(CALLBACK)
        self._event_topics = [topic for topic in self._hooks if topic != self._callbacks]
        for hook in self._hooks.values():  # a series that first appears at 1 shows no increase
            metrics.HOOK_OUTCOMES.labels(native.model, hook, "unwritten")

    def writes(self, request: Inference) -> list[Write]:
        try:
            values = dict.fromkeys(self._event_topics, self._event(request)) if self._event_topics else {}
            if request.callback_url or self._default_url:
                values[self._callbacks] = self._callback(request)
        except Exception:  # the outcome itself must still be written
            log.exception("the hooks miss request %r", h.as_text(request.id))
            for hook in self._hooks.values():
                metrics.HOOK_OUTCOMES.labels(self._native.model, hook, "unwritten").inc()
            return []
        key = request.record.key
        return [Write(topic, key, each, [(h.ID, request.id)], fallback=self._instead) for topic, each in values.items()]

    def _callback(self, request: Inference) -> bytes:
        body = self._format.callback_body(request).decode()
        return msgspec.json.encode(Callback(h.as_text(request.id), body, request.callback_url, request.callback_auth))

    def _event(self, request: Inference, *, truncated: bool = False) -> bytes:
        record, result = request.record, self._native.result(request)
        as_it_came = request.known.get(LOGGED)
        # A later stage's record holds its own input. The request comes with it, unless it was too large.
        truncated = truncated or (not as_it_came and record.topic.startswith(self._native.topics.stage("")))
        value = None if truncated or as_it_came else self._format.without_secrets(request)
        logged = as_logged(record.key, without(record.headers, _NOT_LOGGED), value)
        if truncated:
            result.output = None
        elif as_it_came:
            logged.content_type, logged.body = (
                as_it_came[0],
                msgspec.Raw(jsontext.strict_line(exact.dumps(as_it_came[1]))),
            )
        return jsontext.encode(Event(logged, result, truncated))

    def _instead(self, write: Write, error: Exception) -> Write | None:
        if not isinstance(error, REFUSED):
            return None
        hook, request = self._hooks[write.topic], write.origin
        if isinstance(error, TOO_LARGE) and hook != CALLBACK:
            shorter = self._event(request, truncated=True)
            if len(shorter) < len(write.value or b""):
                return msgspec.structs.replace(write, value=shorter)
        # Nearly every request has such a write, so waiting for a topic that refuses it would stop them all.
        log.error("hook %s misses request %r: %s", hook, h.as_text(request.id), explain_unwritten(write, error))
        metrics.HOOK_OUTCOMES.labels(self._native.model, hook, "unwritten").inc()
        return NOTHING
