"""The schemas that a service has fetched, and the records that it reads and writes with them. No I/O."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from inferbus.config.events import EmitSettings
from inferbus.errors import InvalidRequest, missing_extra
from inferbus.payload.framing import PREFIX_BYTES

MAX_SCHEMAS = 2000

_PREFIX_SIZES = {b"\0": PREFIX_BYTES, b"\1": 17}  # with a number, and with a GUID
_CODECS = {"AVRO": "avro:Avro", "PROTOBUF": "protobuf:Protobuf", "JSON": "json_schema:JsonSchema"}


class Definition(NamedTuple):
    """A schema as a registry holds it."""

    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: Mapping[str, "Definition"] = {}  # by the name that the text has for each
    message_indexes: str | None = None  # as the setting has it
    reads_connect_types: bool = False  # such as Debezium's dates, which Avro itself does not know


class Subject(NamedTuple):
    """The schema that something is written with."""

    name: str
    kind: str
    file: Path | None = None  # with none, the subject's latest version
    message: str | None = None


class SchemaId(NamedTuple):
    """The schema that a record names."""

    id: int | UUID
    subject: str  # its topic's, by which a registry finds the context that the id is in


class Codec(Protocol):
    """Between a record's bytes after the schema's id, and what expressions see. Each raises ValueError."""

    def read(self, payload: bytes) -> Any: ...

    def write(self, value: Any) -> bytes: ...


class SchemaNeeded(Exception):
    def __init__(self, which: SchemaId | Subject) -> None:
        self.which = which


class Schemas:
    def __init__(self) -> None:
        self._by_id: dict[SchemaId, Codec | str] = {}  # or why it cannot be used
        self._by_subject: dict[Subject, tuple[bytes, Codec]] = {}

    def read(self, record: bytes, subject: str, what: str) -> Any:
        end = _PREFIX_SIZES.get(record[:1])
        if not end or len(record) < end:
            raise InvalidRequest(
                f"{what} lacks a schema registry's prefix; check its producer, and the source's format"
            )
        number = UUID(bytes=record[1:end]) if record[0] else int.from_bytes(record[1:end])
        if (codec := self._by_id.get(which := SchemaId(number, subject))) is None:
            raise SchemaNeeded(which)
        if isinstance(codec, str):
            raise InvalidRequest(f"{what} names the schema {number}, which {codec}")
        try:
            return codec.read(record[end:])
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{what} does not fit its schema, {number}: {_words(error)}") from None

    def write(self, subject: Subject, value: Any, what: str) -> bytes:
        prefix, codec = self.require(subject)
        try:
            return prefix + codec.write(value)
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{what} does not fit the schema of {subject.name}: {_words(error)}") from None

    def require(self, subject: Subject) -> tuple[bytes, Codec]:
        if subject not in self._by_subject:
            raise SchemaNeeded(subject)
        return self._by_subject[subject]

    def has(self, which: SchemaId) -> bool:
        return which in self._by_id

    def add(self, which: SchemaId, codec: Codec | str) -> None:
        if len(self._by_id) >= MAX_SCHEMAS:
            del self._by_id[next(iter(self._by_id))]
        self._by_id[which] = codec

    def forget(self, which: SchemaId) -> None:
        self._by_id.pop(which, None)

    def add_subject(self, subject: Subject, number: int, codec: Codec) -> None:
        self._by_subject[subject] = b"\0" + number.to_bytes(4), codec


def subjects_of(emit: EmitSettings) -> tuple[Subject | None, Subject | None]:
    """Returns the subjects of an entry's values and of its keys."""
    values = Subject(emit.subject or f"{emit.topic}-value", emit.format.upper(), emit.schema_file, emit.message)
    keys = Subject(f"{emit.topic}-key", (emit.key_format or "").upper(), emit.key_schema)
    return values if emit.has_value_schema else None, keys if emit.has_key_schema else None


def codec_class(kind: str) -> Callable[[Definition, str | None], Codec]:
    """Returns a format's codec, which takes a Definition and a message's name, and raises ValueError if it cannot use
    them.
    """
    try:
        return resolve_name(f"{__package__}.{_CODECS[kind]}")  # type: ignore[no-any-return]
    except ImportError:
        raise missing_extra("a schema registry", "registry") from None
    except KeyError:
        raise ValueError(f"inferbus does not read {kind}") from None


def _words(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "it holds text that is not valid Unicode"
    return "it is nested too deeply" if isinstance(error, RecursionError) else f"{error!s:.300}"
