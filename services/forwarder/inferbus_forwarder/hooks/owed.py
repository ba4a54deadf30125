"""The records that an outcome owes to hooks and to the request log."""

import msgspec

from inferbus.config.forwarder import CALLBACK
from inferbus.engine.request import Outcome
from inferbus.kafka.records import Message, without
from inferbus.payload import jsontext, media
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus_forwarder.dialects.native import NativeOutlet, Notes
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import Callback, Event, LoggedRequest

_NOT_LOGGED = CREDENTIAL_HEADERS | {h.CALLBACK}  # a callback's URL may hold a token
_NO_NOTES = Notes()


class Owed:
    def __init__(self, outlet: NativeOutlet) -> None:
        self._outlet = outlet
        self._default_url = outlet.settings.hooks.callback.url
        self.topics = dict(outlet.topics.hooks)
        self._callbacks = outlet.topics.hook(CALLBACK)
        self._event_topics = [topic for topic in self.topics if topic != self._callbacks]

    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        request = outcome.request
        notes: Notes = request.context or _NO_NOTES
        values = dict.fromkeys(self._event_topics, self.event(outcome, now_ms)) if self._event_topics else {}
        if notes.callback_url or self._default_url:
            body = self._outlet.callback_body(outcome, now_ms).decode()
            callback = Callback(h.as_text(request.id), body, notes.callback_url, notes.callback_auth)
            values[self._callbacks] = msgspec.json.encode(callback)
        headers: h.HeaderList = [(h.ID, request.id)]
        return [Message(topic, request.record.key, value, headers, origin=outcome) for topic, value in values.items()]

    def event(self, outcome: Outcome, now_ms: int, *, truncated: bool = False) -> bytes:
        record, result = outcome.request.record, self._outlet.result(outcome, now_ms)
        headers = {
            name: None if value is None else h.as_text(value) for name, value in without(record.headers, _NOT_LOGGED)
        }
        value = None if truncated else self._outlet.loggable_value(outcome.request)
        content_type = media.sniff(value) if value else media.JSON
        body = media.embed(value, content_type) if value else None
        if truncated:
            result.output = None
        key = None if record.key is None else h.as_text(record.key)
        return jsontext.encode(Event(LoggedRequest(key, headers, content_type, body), result, truncated))
