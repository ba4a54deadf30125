"""inferbus's own format, which the other dialects change in part."""

import msgspec

from inferbus.config import ModelSettings, Topics
from inferbus.engine.request import Failure, Outcome, Request
from inferbus.formats.decoder import Fields, Intake, text_of
from inferbus.formats.encoder import Outlet
from inferbus.kafka.records import Message
from inferbus.protocols.base import ModelProtocol, Reply
from inferbus_forwarder.hooks.allowed import check_callback
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import BasicAuth, MtlsAuth


class Notes(msgspec.Struct, gc=False):
    """A request's `context`, where it needs one."""

    callback_url: str | None = None
    callback_auth: BasicAuth | MtlsAuth | None = None
    as_string: bool | None = None  # how an LLM Engine task wants its result


class NativeIntake(Intake):
    def __init__(self, settings: ModelSettings, topics: Topics, protocol: ModelProtocol) -> None:
        super().__init__(protocol, topics, settings.deadline)
        self.settings = settings

    def read_address(self, request: Request, fields: Fields) -> None:
        super().read_address(request, fields)
        if h.CALLBACK in fields:
            request.context = Notes(check_callback(text_of(fields, h.CALLBACK), self.settings.allow.callbacks))


class NativeOutlet(Outlet):
    def __init__(self, name: str, settings: ModelSettings, topics: Topics) -> None:
        super().__init__(name, name, topics, keep_partition=settings.ordering == "partition")
        self.settings = settings
        self.writes_references = settings.dialect == "native"

    def callback_body(self, outcome: Outcome, now_ms: int) -> bytes:
        return msgspec.json.encode(self.result(outcome, now_ms))

    def loggable_value(self, request: Request) -> bytes | None:
        """The request's value, if it holds no credentials."""
        return request.record.value


class BareOutlet(NativeOutlet):
    """For systems that write the model's own body, and nothing for a failure. Its dead letter is its outcome."""

    def reply_message(self, request: Request, reply: Reply) -> Message:
        raise NotImplementedError

    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        if isinstance(outcome.answer, Failure):
            return [self.dead_letter(outcome.request, outcome.answer)]
        return [self.result_message(outcome, now_ms)]

    def result_message(self, outcome: Outcome, now_ms: int) -> Message:
        assert isinstance(outcome.answer, Reply)
        return self.reply_message(outcome.request, outcome.answer)
