"""`mlserver`: the records of MLServer's own Kafka mode."""

import uuid
from contextlib import suppress

from inferbus.config.values import is_name
from inferbus.engine.request import Request
from inferbus.errors import InvalidRequest
from inferbus.formats.decoder import Fields, text_of
from inferbus.kafka.records import Message
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Query, Reply, Target, parse_request
from inferbus_forwarder.dialects.native import BareOutlet, NativeIntake
from inferbus_schemas import headers as h

MODEL, VERSION = "mlserver-model", "mlserver-version"


class MlServerIntake(NativeIntake):
    def fill(self, request: Request, fields: Fields, value: bytes | None) -> None:
        fields[h.ID] = request.record.key or _id_in(value) or fields.get(h.ID) or _new_id(request)
        if fields.get(VERSION):
            fields[h.VERSION] = fields[VERSION]
        super().fill(request, fields, value)

    def prepare(self, request: Request, target: Target, value: bytes, content_type: str) -> Query:
        model = text_of(dict(request.record.headers), MODEL)
        if not is_name(model):
            raise InvalidRequest(f"the {MODEL} header must name a model")
        self.protocol.check_model(model)
        body = parse_request(value, jsontext.OBJECT, "a V2 request")
        value = jsontext.encode({**body, "id": h.as_text(request.id)})
        return self.protocol.prepare(target._replace(model=model), value, media.JSON)


class MlServerOutlet(BareOutlet):
    def reply_message(self, request: Request, reply: Reply) -> Message:
        server, model = self.settings.mlserver.server_name.encode(), request.query.target.model.encode()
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
        return Message(request.reply_to or self.topics.results, request.id, reply.body, headers)


def _id_in(value: bytes | None) -> bytes | None:
    with suppress(jsontext.NotJson, KeyError, AttributeError, UnicodeError):
        return bytes(jsontext.loads(bytes(jsontext.decode(value or b"", jsontext.OBJECT)["id"])).encode())
    return None


def _new_id(request: Request) -> bytes:
    """A UUID made from the record's place and time, so that a repeat carries the same one."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{request.id!r}{request.record.timestamp}")).encode()
