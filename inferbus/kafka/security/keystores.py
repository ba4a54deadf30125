"""Turns the files that Kafka's operators have, PEM, PKCS12 and JKS, into PEM. Failures raise ValueError."""

import base64
import hashlib
import io
import re
import textwrap
from collections.abc import Iterator

_JKS_MAGIC = bytes.fromhex("feedfeed")
_JKS_KEY_ALGORITHM = bytes.fromhex("2b060104012a02110101")
_PEM = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)


def as_pem(data: bytes, password: str | None = None, key_password: str | None = None) -> str:
    if data.startswith(_JKS_MAGIC):
        return "".join(_jks(io.BytesIO(data), key_password or password or ""))
    if b"-----BEGIN" in data:
        # A properties file joins the lines of a block.
        blocks = _PEM.finditer(data.decode(errors="replace"))
        return "".join(f"{block[0]}\n" if "\n" in block[2] else _block(block[1], block[2]) for block in blocks)
    return "".join(_pkcs12(data, password or key_password))


def _pkcs12(data: bytes, password: str | None) -> Iterator[str]:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12

    try:
        key, certificate, others = pkcs12.load_key_and_certificates(data, password.encode() if password else None)
    except ValueError:
        raise ValueError("it is not PEM or JKS, and not PKCS12 with this password") from None
    if key:
        yield key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    for each in filter(None, [certificate, *others]):
        yield each.public_bytes(Encoding.PEM).decode()


def _jks(file: io.BytesIO, password: str) -> Iterator[str]:
    def take(size: int) -> bytes:
        if len(data := file.read(size)) < size:
            raise ValueError("the JKS file is cut short")
        return data

    def number(size: int) -> int:
        return int.from_bytes(take(size))

    take(8)  # magic and version
    keys: list[list[str]] = []
    trusted: list[list[str]] = []
    for _ in range(number(4)):
        has_key = number(4) == 1
        take(number(2) + 8)  # alias and date
        entry = [_der_block("PRIVATE KEY", _unprotect(take(number(4)), password))] if has_key and password else []
        if has_key and not password:
            take(number(4))
        for _ in range(number(4) if has_key else 1):
            take(number(2))  # "X.509"
            entry.append(_der_block("CERTIFICATE", take(number(4))))
        (keys if has_key else trusted).append(entry)
    for entry in keys[:1] + trusted:
        yield from entry


def _unprotect(der: bytes, password: str) -> bytes:
    """Undoes the JDK's key protector: a salt, the key under a SHA-1 key stream, and a check."""
    wrapped = der.partition(_JKS_KEY_ALGORITHM)[2].removeprefix(b"\x05\x00")
    if len(wrapped) < 44:
        raise ValueError("the JKS file's key is damaged")
    protected = wrapped[2 + (wrapped[1] & 0x7F if wrapped[1] & 0x80 else 0) :]  # past the octet string's length
    secret, block, stream = password.encode("utf-16-be"), protected[:20], b""
    while len(stream) < len(protected):
        block = hashlib.sha1(secret + block).digest()
        stream += block
    key = bytes(a ^ b for a, b in zip(protected[20:-20], stream, strict=False))
    if hashlib.sha1(secret + key).digest() != protected[-20:]:
        raise ValueError("the password of its key is wrong")
    return key


def _der_block(label: str, der: bytes) -> str:
    return _block(label, base64.b64encode(der).decode())


def _block(label: str, encoded: str) -> str:
    lines = "\n".join(textwrap.wrap("".join(encoded.split()), 64))
    return f"-----BEGIN {label}-----\n{lines}\n-----END {label}-----\n"
