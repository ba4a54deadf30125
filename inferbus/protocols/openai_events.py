"""Turns the events of OpenAI's streams into the reply that an unstreamed call gives. No I/O."""

from typing import Any

from inferbus.payload import jsontext
from inferbus.protocols.replies import Shape, no_answer
from inferbus.transport.faults import Cause, Fault

Event = dict[str, Any]

_SAID_ONCE = "role", "type", "id", "name"  # though some servers repeat them in every event
_LAST_EVENTS = "response.completed", "response.incomplete"


class _Text(list[str]):
    """The pieces of a string."""


class ChoicesAnswer:
    """A chat's answer or a completion, as far as it has come."""

    def __init__(self) -> None:
        self._fields: Event = {}
        self._choices: dict[int, Event] = {}

    def add(self, event: Event) -> bool:
        """Says whether the event holds a token. Raises Fault if it tells of a failure."""
        if event.get("error") or event.get("object") == "error":
            raise no_answer(jsontext.dumps(event), Shape(("choices",)))
        has_token = False
        for name, value in event.items():
            if name != "choices" and value:
                self._fields[name] = value
        for part in event.get("choices") or ():
            if part.get("finish_reason") == "abort":
                raise Fault(Cause.UNAVAILABLE, "the server gave up in mid-answer, with `finish_reason: abort`")
            if part.get("error") or part.get("finish_reason") == "error":
                raise no_answer(jsontext.dumps(part.get("error") or "it ended with an error"), Shape(("choices",)))
            choice = self._choices.setdefault(part.get("index") or 0, {})
            for name, value in part.items():
                if name in ("delta", "text", "logprobs", "token_ids"):
                    _merge(choice, name, value)
                elif value is not None or name not in choice:
                    choice[name] = value
            delta = part.get("delta") or {}
            has_token = has_token or bool(part.get("text")) or any(delta[each] for each in delta if each != "role")
        return has_token

    def whole(self) -> Event:
        """Raises Fault if the stream has ended too soon."""
        choices = [_joined(self._choices[index]) for index in sorted(self._choices)]
        if not (choices and all(choice.get("finish_reason") for choice in choices)):
            raise _cut_short()
        self._fields.pop("obfuscation", None)  # padding, which hides the length of each event
        for choice in choices:
            if "delta" in choice and "text" not in choice:
                choice["message"] = _as_message(choice.pop("delta") or {})
                self._fields["object"] = "chat.completion"
        return self._fields | {"choices": choices}


class ResponsesAnswer:
    """An answer of `/v1/responses`, whose last event holds all of it."""

    def __init__(self) -> None:
        self._response: Event | None = None

    def add(self, event: Event) -> bool:
        kind = event.get("type") or ""
        if kind in ("error", "response.failed") or event.get("error"):
            failed = event.get("response") or event
            raise no_answer(jsontext.dumps({"error": failed.get("error") or failed}), Shape(("output",)))
        if kind in _LAST_EVENTS:
            self._response = event["response"]
        return kind.endswith(".delta")

    def whole(self) -> Event:
        if self._response is None:
            raise _cut_short()
        return self._response


def _cut_short() -> Fault:
    return Fault(Cause.FAILED, "the server's stream ended before its answer did")


def _merge(into: Event, name: str, value: Any) -> None:
    before = into.get(name)
    if value is None:
        into.setdefault(name, None)
    elif isinstance(value, str):
        if not isinstance(before, _Text):
            into[name] = _Text([value])
        elif name not in _SAID_ONCE or value != "".join(before):
            before.append(value)
    elif isinstance(value, dict):
        inner = into[name] = before or {}
        for key, each in value.items():
            _merge(inner, key, each)
    elif name == "tool_calls":
        calls = into[name] = before or {}
        for call in value:
            # Some servers give no index. There, a call that has an id is a new one.
            _merge(calls, call.get("index", len(calls) - (bool(calls) and not call.get("id"))), call)
    elif isinstance(value, list) and before:
        before += value
    else:
        into[name] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _joined(each) for name, each in value.items()}
    return "".join(value) if isinstance(value, _Text) else value


def _as_message(delta: Event) -> Event:
    message: Event = {"role": "assistant", "content": None}
    message |= {name: each for name, each in delta.items() if each is not None}
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [{k: v for k, v in calls[index].items() if k != "index"} for index in sorted(calls)]
        message["content"] = message["content"] or None
    return message
