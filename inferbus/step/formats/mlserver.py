"""`mlserver`: the records of MLServer's own Kafka mode."""

import uuid
from contextlib import suppress

from inferbus.config import ModelSettings
from inferbus.config.values import is_name
from inferbus.engine.request import Write
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import ModelProtocol, Query, parse_request
from inferbus.step.formats.format import Fields, Format, Inference, text_of
from inferbus.step.formats.native import Native
from inferbus_schemas import headers as h

MODEL, VERSION = "mlserver-model", "mlserver-version"


def mlserver(native: Native, settings: ModelSettings, protocol: ModelProtocol) -> Format:
    server = settings.mlserver.server_name.encode()

    def unwrap(request: Inference, query: Query) -> None:
        model = text_of(dict(request.record.headers), MODEL)
        if not is_name(model):
            raise InvalidRequest(f"the {MODEL} header must name a model")
        protocol.check_model(model)
        body = parse_request(query.body, jsontext.OBJECT, "a V2 request")
        query.body, query.content_type = jsontext.encode({**body, "id": h.as_text(request.id)}), media.JSON
        query.target = query.target._replace(model=model)

    def result(request: Inference) -> Write | None:
        if not isinstance(request.answer, media.Body):
            return None
        model = request.query.target.model.encode()
        headers: h.HeaderList = [
            ("Ce-Specversion", b"0.3"),
            ("Ce-Source", b"io.seldon.serving.deployment." + server),
            ("Ce-Type", b"io.seldon.serving.inference.response"),
            ("Ce-Modelid", model),
            ("Ce-Inferenceservicename", server),
            ("Ce-Endpoint", model),
            ("Ce-Id", request.id),
            ("Ce-Requestid", request.id),
        ]
        return Write(request.reply_to or native.topics.results, request.id, request.answer.body, headers)

    return Format(result, native.result_json, _read_headers, unwrap, dead_letters=("error", "dropped"))


def _read_headers(request: Inference, fields: Fields) -> None:
    value = request.stored_body or request.record.value
    fields[h.ID] = request.record.key or _id_in(value) or fields.get(h.ID) or _new_id(request)
    if fields.get(VERSION):
        fields[h.VERSION] = fields[VERSION]


def _id_in(value: bytes | None) -> bytes | None:
    with suppress(jsontext.NotJson, KeyError, AttributeError, UnicodeError):
        return bytes(jsontext.loads(bytes(jsontext.decode(value or b"", jsontext.OBJECT)["id"])).encode())
    return None


def _new_id(request: Inference) -> bytes:
    """Returns a UUID made from the record's place and time, so that a repeat carries the same one."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{request.id!r}{request.record.timestamp}")).encode()
