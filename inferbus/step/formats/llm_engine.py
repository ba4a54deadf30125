"""`llm-engine`: the async tasks of Scale's LLM Engine."""

from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from inferbus.config import ModelSettings
from inferbus.engine.request import Failure, Write
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media, redact
from inferbus.protocols.base import ModelProtocol, Query, parse_request
from inferbus.step.formats.callbacks import check_callback
from inferbus.step.formats.format import Format, Inference
from inferbus.step.formats.native import Native
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import BasicAuth, MtlsAuth

AS_STRING = "serialize_results_as_string"

_AUTH: Decoder[BasicAuth | MtlsAuth | None] = Decoder(BasicAuth | MtlsAuth | None)


def llm_engine(native: Native, settings: ModelSettings, protocol: ModelProtocol) -> Format:
    tasks = _Tasks(native, settings)
    return Format(tasks.result, tasks.callback_body, unwrap=tasks.unwrap, without_secrets=_without_secrets)


class _Tasks:
    def __init__(self, native: Native, settings: ModelSettings) -> None:
        self._native = native
        self._settings = settings.llm_engine
        self._callbacks = settings.allow.callbacks

    def unwrap(self, request: Inference, query: Query) -> None:
        task = parse_request(query.body, jsontext.OBJECT, 'a JSON object such as {"args": …}')
        if url := jsontext.loads(bytes(task.get("callback_url", b"null"))):
            request.callback_url = check_callback(str(url), self._callbacks)
        if "callback_auth" in task:
            try:
                request.callback_auth = jsontext.decode(task.pop("callback_auth"), _AUTH)
            except jsontext.NotJson:
                raise InvalidRequest(
                    'callback_auth must be {"kind": "basic", "username", "password"} or {"kind": "mtls", "cert", "key"}'
                ) from None
            query.body = jsontext.encode(task)
        if bytes(task.get("cloudpickle", b"null")) != b"null":
            raise InvalidRequest("inferbus never unpickles; send `args` as JSON, not `cloudpickle`")
        as_string = task.get(AS_STRING)
        if self._settings.model_engine_unwrap and "args" in task:
            query.body = jsontext.unmask(bytes(task["args"]))
            if as_string is None and query.body.startswith(b"{"):
                as_string = jsontext.decode(query.body, jsontext.OBJECT).get(AS_STRING)
        request.as_string = None if as_string is None else bool(jsontext.loads(bytes(as_string)))
        query.content_type = media.JSON

    def result(self, request: Inference) -> Write:
        return self._native.result_write(request, self._task(request))

    def callback_body(self, request: Inference) -> bytes:
        if not isinstance(request.answer, media.Body):
            return self._task(request)
        response = jsontext.encode(self._response(request, request.answer))
        fields = jsontext.decode(response, jsontext.OBJECT) if response.startswith(b"{") else {"result": Raw(response)}
        return jsontext.encode({**fields, "task_id": h.as_text(request.id)})

    def _task(self, request: Inference) -> bytes:
        if isinstance(answer := request.answer, media.Body):
            response = self._response(request, answer)
            state = {"status": "SUCCESS", "result": response, "traceback": None, "status_code": 200}
        else:
            assert isinstance(answer, Failure)
            message = f"{answer.code}: {answer.message}"
            state = {"status": "FAILURE", "result": None, "traceback": message, "status_code": answer.http_status}
        return jsontext.encode({"task_id": h.as_text(request.id), **state})

    def _response(self, request: Inference, reply: media.Body) -> Any:
        output = media.embed(reply.body, media.type_in_result(reply.body, reply.content_type))
        if not self._settings.wrap_response:
            return output
        as_string = self._settings.serialize_results_as_string if request.as_string is None else request.as_string
        return {"result": jsontext.encode(output).decode() if as_string else output}


def _without_secrets(request: Inference) -> bytes | None:
    return without_callback_secrets(request.record.value)


def without_callback_secrets(value: bytes | None) -> bytes | None:
    if not value or b"callback_" not in value:
        return value
    try:
        task = jsontext.decode(value, jsontext.OBJECT)
    except jsontext.NotJson:
        return None
    url = bytes(task.get("callback_url", b""))
    bare_url = redact.urls(url.decode("latin-1")).encode("latin-1")
    if task.pop("callback_auth", None) is None and bare_url == url:
        return value
    if bare_url != url:  # with an escaped quote in its query, what is left may not be JSON
        task["callback_url"] = Raw(bare_url if bare_url.count(b'"') == 2 else b"null")
    return jsontext.encode(task)
