"""Fetches and registers schemas, and makes their codecs."""

import asyncio
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from inferbus.config.events import RegistrySettings
from inferbus.config.source import read_text
from inferbus.errors import ConfigError, InferbusError
from inferbus.payload import redact
from inferbus.protocols.replies import server_words
from inferbus.protocols.rest import segment
from inferbus.registry.schemas import Codec, Definition, SchemaId, Subject, codec_class
from inferbus.transport.credentials import Credentials, basic_auth, tls_context
from inferbus.transport.http import in_plain_words

log = logging.getLogger(__name__)

TIMEOUT = 10.0
MAX_DEPTH = 32  # of references

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NOT_FOUND = range(40401, 40404)  # of a subject, a version or a schema. A plain 404 is of the URL.
_CONTEXT = re.compile(r":\.[^:]+:")  # before a subject's name. Its references are in the same one.
_IMPORT = re.compile(r"""^\s*import\s+(?:public\s+|weak\s+)?["']([^"']+)["']""", re.MULTILINE)


class RegistryProblem(InferbusError):
    """The registry is down, or needs its operator. No record is to blame."""


class _Absent(RegistryProblem):
    pass


def load_file(subject: Subject) -> Definition:
    """Raises ConfigError."""
    assert subject.file
    definition = _read(subject.kind, subject.file, subject.file.parent, 0)
    try:
        codec_class(subject.kind)(definition, subject.message)
    except ValueError as error:
        raise ConfigError(f"cannot use the schema {subject.file}: {error}") from None
    return definition


def _read(kind: str, path: Path, root: Path, depth: int) -> Definition:
    """Reads a schema file. The files beside a .proto file that it imports become its references."""
    text = read_text(path)
    imports = _IMPORT.findall(text) if kind == "PROTOBUF" and depth < MAX_DEPTH else []
    near = [name for name in imports if (root / name).is_file()]
    return Definition(kind, text, {name: _read(kind, root / name, root, depth + 1) for name in near})


class Registry:
    def __init__(self, settings: RegistrySettings, *, reads_connect_types: bool = False) -> None:
        url = settings.url or ""
        login = {"authorization": basic_auth(settings.username, settings.password or "")} if settings.username else {}
        self.name = f"the schema registry at {redact.urls(url)}"
        self._credentials = Credentials(url, settings.headers | login, settings.token_file)
        self._http = httpx.AsyncClient(base_url=url, verify=tls_context(settings.tls), timeout=TIMEOUT, trust_env=False)
        self._message_indexes = settings.message_indexes
        self._reads_connect_types = reads_connect_types
        self._versions: dict[tuple[str, int], Definition] = {}  # which never change

    async def codec_for(self, which: SchemaId) -> Codec | str:
        """Returns the codec, or why a record that names this id cannot be read."""
        is_number = isinstance(which.id, int)
        path = (
            f"/schemas/ids/{which.id}?subject={segment(which.subject)}" if is_number else f"/schemas/guids/{which.id}"
        )
        try:
            found = None if is_number and int(which.id) >= 2**31 else await self._schema_at(path)
        except _Absent:
            found = None
        if found is None:
            return f"{self.name} does not have"
        if rules := _transforms(found, "READ"):
            log.warning("the schema %s has the rule %s, so expressions see fields as they are stored", which.id, rules)
        try:
            return await self._codec(
                (await self._definition(found))._replace(reads_connect_types=self._reads_connect_types)
            )
        except ValueError as error:
            return f"cannot be used: {error!s:.300}"

    async def latest(self, subject: Subject) -> tuple[int, Codec]:
        try:
            found = await self._latest(subject.name)
        except _Absent:
            raise RegistryProblem(f"{self.name} has no subject {subject.name}; register it, or give `schema`") from None
        try:
            if (definition := await self._definition(found)).kind != subject.kind:
                raise ValueError(f"it is {definition.kind}, not {subject.kind}; correct the format")
            return found["id"], await self._codec(definition, subject.message)
        except ValueError as error:
            raise RegistryProblem(f"cannot use the latest schema of {subject.name}: {error}") from None

    async def register(self, subject: Subject, definition: Definition) -> tuple[int, Codec]:
        with suppress(_Absent):
            await self._latest(subject.name)  # whose rules a new version would inherit
        return await self._register(subject.name, definition), await self._codec(definition, subject.message)

    async def _register(self, subject: str, definition: Definition) -> int:
        """Looks first, since a schema that is there already needs no right to write."""
        path, body = f"/subjects/{segment(subject)}", await self._body(definition)
        with suppress(_Absent):
            return int((await self._ask("POST", path, body))["id"])
        return int((await self._ask("POST", f"{path}/versions", body))["id"])

    async def check(self) -> None:
        await self._ask("GET", "/schemas/types", fields=None)

    async def check_fit(self, subject: Subject) -> None:
        """Raises if the registry would refuse the subject's file. It registers nothing."""
        definition = load_file(subject)
        with suppress(_Absent):
            await self._latest(subject.name)
            if not definition.references:  # which would have to be registered first
                path = f"/compatibility/subjects/{segment(subject.name)}/versions/latest"
                if not (await self._ask("POST", path, await self._body(definition), ("is_compatible",)))[
                    "is_compatible"
                ]:
                    raise RegistryProblem(f"{subject.file} is not compatible with {subject.name}; mend the schema")

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _body(self, definition: Definition) -> dict[str, Any]:
        references = []
        for name, reference in definition.references.items():
            await self._register(name, reference)
            found = await self._ask("POST", f"/subjects/{segment(name)}", await self._body(reference))
            references.append({"name": name, "subject": name, "version": found["version"]})
        return {"schema": definition.text, "schemaType": definition.kind, "references": references}

    async def _latest(self, subject: str) -> Mapping[str, Any]:
        """Raises if what is written to that subject would have to be changed first, such as by encryption."""
        found = await self._schema_at(f"/subjects/{segment(subject)}/versions/latest")
        if rules := _transforms(found, "WRITE"):
            raise RegistryProblem(f"{subject} has the rule {rules}, which inferbus cannot apply; emit to another topic")
        return found

    async def _schema_at(self, path: str) -> Mapping[str, Any]:
        found: Mapping[str, Any] = await self._ask("GET", path)
        if found.get("schemaType") == "PROTOBUF":  # Confluent prints maps in a form that no compiler takes
            found = await self._ask("GET", f"{path}{'&' if '?' in path else '?'}format=serialized")
        return found

    async def _definition(self, found: Mapping[str, Any], depth: int = 0) -> Definition:
        if depth > MAX_DEPTH:
            raise ValueError("its references are nested too deeply")
        references = {}
        for each in found.get("references") or ():
            context = None if each["subject"].startswith(":") else _CONTEXT.match(found.get("subject") or "")
            if (at := ((context[0] if context else "") + each["subject"], each["version"])) not in self._versions:
                answer = await self._schema_at(f"/subjects/{segment(at[0])}/versions/{at[1]:d}?deleted=true")
                self._versions[at] = await self._definition(answer, depth + 1)
            references[each["name"]] = self._versions[at]
        return Definition(found.get("schemaType") or "AVRO", found["schema"], references)

    async def _codec(self, definition: Definition, message: str | None = None) -> Codec:
        definition = definition._replace(message_indexes=self._message_indexes)
        return await asyncio.to_thread(lambda: codec_class(definition.kind)(definition, message))

    async def _ask(self, method: str, path: str, body: Any = None, fields: Any = ("id", "schema")) -> Any:
        headers = self._credentials.headers() | {"content-type": _MEDIA_TYPE}
        try:
            response = await self._http.request(method, path, json=body, headers=headers)
        except httpx.HTTPError as error:
            raise RegistryProblem(f"cannot reach {self.name}: {in_plain_words(error)}") from None
        with suppress(ValueError, AttributeError):
            answer = response.json()
            if response.is_success and (not fields or answer.keys() & fields):
                return answer
            if response.status_code == 404 and answer.get("error_code") in _NOT_FOUND:
                raise _Absent(f"{self.name} lacks {path}")
        said = self._credentials.scrub(server_words(response.content))[:300]
        hint = "mend the schema" if response.status_code in (409, 422) else "check schema_registry's url and login"
        raise RegistryProblem(f"{self.name} answered HTTP {response.status_code} to {path} ({said}); {hint}")


def _transforms(found: Mapping[str, Any], mode: str) -> str:
    """Names the schema's rules that change a record as it is written or read."""
    sets = found.get("ruleSet") or {}
    rules = [rule for kind in ("domainRules", "encodingRules") for rule in sets.get(kind) or ()]
    return " and ".join(
        f"{rule.get('name')} ({rule.get('type')})"
        for rule in rules
        if rule.get("kind") == "TRANSFORM" and mode in (rule.get("mode") or "WRITEREAD") and not rule.get("disabled")
    )
