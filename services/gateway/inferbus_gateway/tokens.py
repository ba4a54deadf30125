"""Bearer tokens, and what the holder of each may do."""

import asyncio
import base64
import hashlib
import logging
import re
from collections import Counter
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import msgspec
import yaml

from inferbus.errors import ConfigError
from inferbus_gateway.refusal import Refusal
from inferbus_schemas.control import DEFAULT_QUEUE

log = logging.getLogger(__name__)

CHECK_INTERVAL = 1.0

_COMMENT = re.compile(r"(?<![^\s,\[\]{}\"'])#.*")
_WORD = re.compile(r"[^\s,:\[\]{}\"']+")


class Caller(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]  # what it sends is marked with this
    names: tuple[str, ...] = ()  # patterns
    queues: tuple[str, ...] = (DEFAULT_QUEUE,)  # patterns
    operator: bool = False

    def may_use(self, name: str) -> bool:
        return self is ANYONE or any(fnmatchcase(name, each) for each in self.names)

    def check(self, name: str, queue: str | None = None) -> None:
        if not self.may_use(name):
            raise Refusal(403, f"this token may not use {name[:100]!r}; add that to its `names`")
        self.check_queue(queue)

    def check_queue(self, queue: str | None) -> None:
        if queue and self is not ANYONE and not any(fnmatchcase(queue, each) for each in self.queues):
            raise Refusal(403, f"this token may not use the queue {queue[:100]!r}; add that to its `queues`")


class _Entry(Caller, frozen=True, kw_only=True):
    token: Annotated[str, msgspec.Meta(pattern=r"^[!-9;-~]{16,}\Z")]

    @property
    def caller(self) -> Caller:
        return Caller(self.name, self.names, self.queues, self.operator)


ANYONE = Caller("", operator=True)  # where there are no tokens


def read_tokens(path: Path) -> dict[bytes, Caller]:
    """Returns the callers by each token's digest. No message repeats what the file holds."""
    try:
        entries = msgspec.convert(yaml.load(path.read_bytes(), yaml.BaseLoader) or [], list[_Entry], strict=False)
    except OSError as error:
        raise ConfigError(f"cannot read the tokens in {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(f"{path} is not YAML{f', at line {mark.line + 1}' if mark else ''}") from None
    except msgspec.ValidationError as error:
        place = str(error).partition(" - at ")[2] or "its top"
        raise ConfigError(
            f"{path} is wrong at {place}: it must be a list whose entries have a `name`, a `token` of 16 or more "
            "characters with no space or colon, and at most the lists `names` and `queues`, and `operator: true`"
        ) from None
    callers = {_digest(each.token): each.caller for each in entries}
    if len(callers) < len(entries):
        raise ConfigError(f"two entries of {path} have the same token; give each its own")
    return callers


def tokens_left_in(path: Path, known: dict[bytes, Caller]) -> dict[bytes, Caller]:
    """Returns the tokens that hold while the file is broken or gone. It never has one that has left the file."""
    try:
        content = path.read_bytes()
        listed = yaml.load(content, yaml.BaseLoader)
    except OSError:
        return {}
    except yaml.YAMLError:
        words = set(map(_digest, _WORD.findall(_COMMENT.sub("", content.decode(errors="replace")))))
        return {digest: caller for digest, caller in known.items() if digest in words}
    entries = []
    for each in listed if isinstance(listed, list) else ():
        with suppress(msgspec.ValidationError):  # what is wrong with it may be `revoked: true`
            entries.append(msgspec.convert(each, _Entry, strict=False))
    uses = Counter(each.token for each in entries)
    return {_digest(each.token): each.caller for each in entries if uses[each.token] == 1}


class Tokens:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._callers: dict[bytes, Caller] = {}
        self._name_count = 0
        self._use(read_tokens(path))

    def count_names(self) -> int:
        return self._name_count

    def _use(self, callers: dict[bytes, Caller]) -> None:
        self._callers, self._name_count = callers, len({each.name for each in callers.values()})

    def caller_of(self, authorization: str) -> Caller:
        """Returns the caller whose token a request has.

        LLM Engine's clients send their key as the user name of Basic.
        """
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                token = base64.b64decode(token).decode().partition(":")[0]
        if scheme.lower() in ("bearer", "basic") and (caller := self._callers.get(_digest(token.strip()))):
            return caller
        raise Refusal(401, "give a token of this gateway, as the header `Authorization: Bearer TOKEN`")

    async def keep_fresh(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            try:
                callers = await asyncio.to_thread(read_tokens, self._path)
            except ConfigError as error:
                self._use(await asyncio.to_thread(tokens_left_in, self._path, self._callers))
                if complaint != (complaint := f"{error}. Tokens that hold until it is mended: {len(self._callers)}"):
                    log.warning("%s", complaint)
                continue
            if callers != self._callers or complaint:
                log.info("read the tokens again: %d", len(callers))
            self._use(callers)
            complaint = ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
