"""Makes a call to OpenAI's API as a stream while somebody listens, and still gives its whole reply."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar

from msgspec import Raw

from inferbus.payload import jsontext, media
from inferbus.protocols import sse
from inferbus.protocols.base import Target
from inferbus.protocols.openai_events import ChoicesAnswer, ResponsesAnswer
from inferbus.protocols.rest import RestProtocol
from inferbus.transport.connection import BodyListener, Headers, Response
from inferbus.transport.faults import Cause, Fault

Listener = Callable[[list[bytes]], None]  # is given events as they come, each as JSON on one line

# Whoever makes a call may set this. The layers between, which check and count the reply, need not know.
LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)

_STREAMED = "chat", "completions", "responses"


class Streaming(RestProtocol):
    async def exchange(
        self, target: Target, body: bytes, content_type: str, headers: Mapping[str, str] = {}
    ) -> Response:
        if not ((listener := LISTENER.get()) and target.method in _STREAMED):
            return await super().exchange(target, body, content_type, headers)
        fields, stream = jsontext.decode(body, jsontext.OBJECT), _Stream(target.method, listener)
        fields["stream"] = Raw(b"true")
        if target.method != "responses":
            fields["stream_options"] = Raw(b'{"include_usage":true}')
        hearing = BodyListener(sse.CONTENT_TYPE, stream.feed)
        response = await self.http.post(self.path(target), jsontext.encode(fields), content_type, headers, hearing)
        if not 200 <= response.status < 300:
            raise self.fault(response)
        if not hearing.takes(response.headers):  # the server does not stream
            return response
        stream.feed(response.body)  # which is all of it, if it came compressed
        given = {
            name.lower().encode(): each.encode(errors="surrogateescape") for name, each in response.headers.items()
        }
        return Response(response.status, Headers(given | {b"content-type": media.JSON.encode()}), stream.close())


class _Stream:
    """Events before the first token are held back, so that a call which breaks that early is never seen."""

    def __init__(self, method: str, listener: Listener) -> None:
        self._listener, self._reader = listener, sse.EventReader()
        self._answer = ResponsesAnswer() if method == "responses" else ChoicesAnswer()
        self._held: list[bytes] = []
        self._has_begun = False

    def feed(self, piece: bytes) -> None:
        self._take(self._reader.feed(piece))

    def close(self) -> bytes:
        """Returns the whole reply."""
        self._take(self._reader.close())
        return jsontext.dumps(self._answer.whole())

    def _take(self, events: list[bytes]) -> None:
        for event in events:
            if event.strip() in (b"[DONE]", b""):
                continue
            try:
                jsontext.check_depth(event)
                self._has_begun |= self._answer.add(jsontext.loads(event))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise Fault(Cause.FAILED, "the server's stream holds an event that is not one of OpenAI's") from None
            self._held.append(jsontext.strict_line(event))
        if self._has_begun and self._held:
            held, self._held = self._held, []
            self._listener(held)
