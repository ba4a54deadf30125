"""`llm-engine`: the async tasks of Scale's LLM Engine."""

from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from inferbus.engine.request import Failure, Outcome, Request
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Query, Reply, Target, parse_request
from inferbus_forwarder.dialects.native import NativeIntake, NativeOutlet, Notes
from inferbus_forwarder.hooks.allowed import check_callback
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import BasicAuth, MtlsAuth

AS_STRING = "serialize_results_as_string"

_AUTH: Decoder[BasicAuth | MtlsAuth | None] = Decoder(BasicAuth | MtlsAuth | None)


class LlmEngineIntake(NativeIntake):
    def prepare(self, request: Request, target: Target, value: bytes, content_type: str) -> Query:
        task = parse_request(value, jsontext.OBJECT, 'a JSON object such as {"args": …}')
        notes = request.context = request.context or Notes()
        if url := jsontext.loads(bytes(task.get("callback_url", b"null"))):
            notes.callback_url = check_callback(str(url), self.settings.allow.callbacks)
        if "callback_auth" in task:
            try:
                notes.callback_auth = jsontext.decode(task.pop("callback_auth"), _AUTH)
            except jsontext.NotJson:
                raise InvalidRequest(
                    'callback_auth must be {"kind": "basic", "username", "password"} or {"kind": "mtls", "cert", "key"}'
                ) from None
            value = jsontext.encode(task)
        if bytes(task.get("cloudpickle", b"null")) != b"null":
            raise InvalidRequest("inferbus never unpickles; send `args` as JSON, not `cloudpickle`")
        as_string = task.get(AS_STRING)
        if self.settings.llm_engine.model_engine_unwrap and "args" in task:
            value = jsontext.unmask(bytes(task["args"]))
            if as_string is None and value.startswith(b"{"):
                as_string = jsontext.decode(value, jsontext.OBJECT).get(AS_STRING)
        notes.as_string = None if as_string is None else bool(jsontext.loads(bytes(as_string)))
        return self.protocol.prepare(target, value, media.JSON)


class LlmEngineOutlet(NativeOutlet):
    def result_value(self, outcome: Outcome, now_ms: int) -> bytes:
        request, answer = outcome.request, outcome.answer
        if isinstance(answer, Reply):
            state = {
                "status": "SUCCESS",
                "result": self._response(request, answer),
                "traceback": None,
                "status_code": 200,
            }
        else:
            message = f"{answer.code}: {answer.message}"
            state = {"status": "FAILURE", "result": None, "traceback": message, "status_code": answer.http_status}
        return jsontext.encode({"task_id": h.as_text(request.id), **state})

    def callback_body(self, outcome: Outcome, now_ms: int) -> bytes:
        if isinstance(outcome.answer, Failure):
            return self.result_value(outcome, now_ms)
        response = jsontext.encode(self._response(outcome.request, outcome.answer))
        fields = jsontext.decode(response, jsontext.OBJECT) if response.startswith(b"{") else {"result": Raw(response)}
        return jsontext.encode({**fields, "task_id": h.as_text(outcome.request.id)})

    def needs_credentials(self, request: Request) -> bool:
        return _may_hold_credentials(request) or super().needs_credentials(request)

    def loggable_value(self, request: Request) -> bytes | None:
        if not _may_hold_credentials(request):
            return request.record.value
        try:
            task = jsontext.decode(request.record.value or b"", jsontext.OBJECT)
        except jsontext.NotJson:
            return None
        task.pop("callback_auth", None)
        return jsontext.encode(task)

    def _response(self, request: Request, reply: Reply) -> Any:
        settings, output = self.settings.llm_engine, media.embed(reply.body, reply.content_type)
        if not settings.wrap_response:
            return output
        asked = request.context.as_string
        as_string = settings.serialize_results_as_string if asked is None else asked
        return {"result": jsontext.encode(output).decode() if as_string else output}


def _may_hold_credentials(request: Request) -> bool:
    return b"callback_auth" in (request.record.value or b"")
