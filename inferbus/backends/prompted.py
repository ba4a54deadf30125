"""A language model that is sent a `prompt`. Its answer is the message's text, or the JSON that this holds."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from inferbus.backends.model import Model
from inferbus.engine.request import Attempt, Batch
from inferbus.payload import exact, jsontext, media
from inferbus.payload.media import Body
from inferbus.protocols.base import ModelProtocol
from inferbus.step.prompt import answer_schema
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode, Usage

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_CUT_SHORT = "the answer was cut short; raise prompt.max_tokens, or the server's context size"


class PromptedModel(Model):
    def __init__(self, protocol: ModelProtocol, count_tokens: Callable[[Usage], None], *, hides_echoes: bool) -> None:
        super().__init__(protocol, count_tokens, hides_echoes=hides_echoes)
        assert protocol.settings.prompt
        checked = answer_schema(protocol.settings.prompt)
        self._schema = checked[1] if checked else None

    async def call(self, batch: Batch) -> list[Body]:
        (attempt,), (reply,) = batch, await super().call(batch)  # chat requests are never merged
        try:
            return [Body(self._answer_in(reply, attempt), media.JSON, reply.usage)]
        except Fault as fault:
            fault.usage = reply.usage
            self._censor(fault, batch)
            raise

    def _answer_in(self, reply: Body, attempt: Attempt) -> bytes:
        text = _text_in(reply)
        if not self._schema:
            return exact.dumps(text)
        bare = fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text
        try:
            return self._schema.write(self._schema.read(bare.encode()))
        except (jsontext.NotJson, UnicodeError, RecursionError):
            flaw = "it is not JSON"
        except ValueError as misfit:
            flaw = str(misfit)
        attempt.asked_again = replace(attempt.query, body=_with_correction(attempt.query.body, text, flaw))
        raise Fault(Cause.UNUSABLE, f"the answer does not fit prompt.schema: {flaw}")


def _text_in(reply: Body) -> str:
    """Raises Fault. The same question would be cut short or refused again, so neither is worth another call."""
    try:
        choice = jsontext.loads(reply.body)["choices"][0]
        message: dict[str, Any] = {**choice["message"]}
    except (ValueError, LookupError, TypeError):
        raise Fault(Cause.FAILED, "the reply is no chat completion, since it has no choices[0].message") from None
    ending, text = choice.get("finish_reason"), message.get("content")
    if ending == "length":
        raise Fault(Cause.REJECTED, _CUT_SHORT, code=ErrorCode.MODEL_ERROR)
    if message.get("refusal") or ending == "content_filter":
        why = "its content filter stopped it" if ending == "content_filter" else f"{message['refusal']!s:.300}"
        raise Fault(Cause.REJECTED, f"the model refused to answer: {why}", code=ErrorCode.MODEL_ERROR)
    if ending == "repetition":
        raise Fault(Cause.UNUSABLE, "the answer was cut short, since it kept repeating itself")
    if isinstance(text, list):  # of parts, as some servers give it
        text = "".join(str(part.get("text") or "") for part in text if isinstance(part, dict))
    if not isinstance(text, str) or not text.strip():
        raise Fault(Cause.UNUSABLE, "the answer has no text")
    return text


def _with_correction(question: bytes, answer: str, flaw: str) -> bytes:
    """Returns the request with a message that says what was wrong, since at temperature 0 the model would say the same
    again.
    """
    chat = exact.loads(question)
    correction = f"That answer cannot be used: {flaw}. Answer again, with only JSON that fits the schema."
    chat["messages"] += [{"role": "assistant", "content": answer}, {"role": "user", "content": correction}]
    return exact.dumps(chat)
