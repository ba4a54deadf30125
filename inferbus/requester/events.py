"""The events of OpenAI's streams as a caller gets them: their text, and those that stand for a whole reply."""

from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]

_EMPTIED: dict[str, Event] = {"message": {"content": []}, "function_call": {"arguments": ""}}


def events_of(reply: Any) -> list[Event]:
    """Returns a whole reply as the events of a stream, or none if it is no reply of a language model."""
    try:
        return [*(_choices_events(reply) if "choices" in reply else _responses_events(reply))]
    except (LookupError, TypeError, AttributeError):
        return []


def _choices_events(reply: Event) -> Iterator[Event]:
    head, choices = {name: value for name, value in reply.items() if name != "usage"}, reply["choices"]
    if any("message" in choice for choice in choices):
        head["object"] = "chat.completion.chunk"
        yield head | {"choices": [_as_delta(choice) for choice in choices]}
        ends = [{"index": each.get("index", 0), "finish_reason": each.get("finish_reason")} for each in choices]
        yield head | {"choices": [end | {"delta": {}} for end in ends]}
    else:
        yield head
    if reply.get("usage"):
        yield head | {"choices": [], "usage": reply["usage"]}


def _as_delta(choice: Event) -> Event:
    delta, rest = dict(choice["message"]), {name: value for name, value in choice.items() if name != "message"}
    if delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    return rest | {"delta": delta, "finish_reason": None}


def _responses_events(reply: Event) -> Iterator[Event]:
    begun: Event = {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Event]] = [("created", {"response": reply | begun})]
    for index, item in enumerate(reply["output"]):
        events += _item_events(item, {"output_index": index})
    events.append(("incomplete" if reply.get("status") == "incomplete" else "completed", {"response": reply}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _item_events(item: Event, place: Event) -> Iterator[tuple[str, Event]]:
    inner = place | {"item_id": item.get("id")}
    yield "output_item.added", place | {"item": item | _EMPTIED.get(item["type"], {})}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", inner | {"delta": item["arguments"]}
        yield "function_call_arguments.done", inner | {"arguments": item["arguments"], "name": item["name"]}
    for index, part in enumerate(item["content"] if item["type"] == "message" else ()):
        at, is_text = inner | {"content_index": index}, part["type"] == "output_text"
        yield "content_part.added", at | {"part": part | {"text": ""} if is_text else part}
        if is_text:
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    yield "output_item.done", place | {"item": item}


def text_in(event: Event) -> str:
    """Returns what an event adds to the answer's text, in its first choice."""
    if event.get("type") == "response.output_text.delta":
        return str(event["delta"])
    first: Event = next((choice for choice in event.get("choices") or () if not choice.get("index")), {})
    text = first.get("text") or (first.get("delta") or {}).get("content")
    return text if isinstance(text, str) else ""
