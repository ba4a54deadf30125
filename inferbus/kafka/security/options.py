"""aiokafka's options for TLS and SASL, and why a broker would not have us."""

import asyncio
import ssl
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from aiokafka.conn import collect_hosts
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from inferbus.config import KafkaSettings
from inferbus.config.security import KafkaTlsSettings
from inferbus.config.source import read_text
from inferbus.errors import ConfigError
from inferbus.kafka.private import connect
from inferbus.kafka.security.keystores import as_pem
from inferbus.kafka.security.msk import IamTokens
from inferbus.kafka.security.oauth import NoToken, Tokens
from inferbus.runtime.tls import RenewingContext

PROBE_TIMEOUT = 3.0
MAX_STORE_BYTES = 8 * 2**20


class Diagnosis(NamedTuple):
    message: str
    final: bool = False  # waiting would not help


def security_options(kafka: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": kafka.protocol}
    if kafka.protocol.endswith("SSL"):
        files = kafka.tls.ca_file, kafka.tls.cert_file, kafka.tls.key_file
        options["ssl_context"] = RenewingContext(lambda: _tls_context(kafka.tls), files)
    if kafka.protocol.startswith("SASL"):
        sasl = kafka.sasl
        options["sasl_mechanism"] = sasl.mechanism
        if sasl.mechanism == "AWS_MSK_IAM":
            options |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": IamTokens(kafka)}
        elif sasl.mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = Tokens(sasl)
        else:
            password = read_text(sasl.password_file).strip("\r\n") if sasl.password_file else sasl.password
            options |= {"sasl_plain_username": sasl.username, "sasl_plain_password": password}
    return options


async def diagnose(kafka: KafkaSettings, options: dict[str, Any]) -> Diagnosis | None:
    """Connects again, since aiokafka's own attempt hides its error. None if no broker is there to say."""
    for host, port, _ in collect_hosts(kafka.servers, randomize=False):
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                connection = await connect(host, port, **options)
                try:
                    if not (await connection.send(MetadataRequest([]))).brokers and "sasl_mechanism" in options:
                        raise SaslAuthenticationFailed  # aiokafka takes the refusal of a token for a login
                finally:
                    connection.close()
        except (KafkaError, OSError) as error:
            if diagnosis := _meaning(error, f"the broker at {host}:{port}", kafka):
                return diagnosis
    return None


def _meaning(error: BaseException, broker: str, kafka: KafkaSettings) -> Diagnosis | None:
    cause, sasl = error.__cause__ or error, kafka.sasl
    if isinstance(error, NoToken):
        return Diagnosis(error.args[0], final="HTTP 4" in error.args[0])
    if isinstance(error, SaslAuthenticationFailed):
        what = "the token" if sasl.mechanism == "OAUTHBEARER" else f"the {sasl.mechanism} login"
        return Diagnosis(f"{broker} refused {what}; check the credentials in kafka.sasl", True)
    if isinstance(error, UnsupportedSaslMechanismError):
        return Diagnosis(f"{broker} does not offer {sasl.mechanism}; set another kafka.sasl.mechanism", True)
    if isinstance(cause, ssl.SSLCertVerificationError):
        said = cause.verify_message.rstrip(".")
        return Diagnosis(f"the certificate of {broker} is not trusted ({said}); check kafka.tls.ca_file", True)
    if isinstance(cause, ssl.SSLError) and "CERTIFICATE" in str(cause):
        return Diagnosis(f"{broker} wants a client certificate that it trusts; check kafka.tls.cert_file", True)
    if isinstance(error, KafkaError | ssl.SSLError | ConnectionResetError):
        suspects = ["kafka.security_protocol"]
        if kafka.protocol.endswith("SSL"):
            suspects.append("the client certificate")
        if sasl.mechanism == "OAUTHBEARER":
            suspects.append("the token")
        return Diagnosis(f"{broker} hung up on a {kafka.protocol} connection; check {' and '.join(suspects)}")
    return None


def _tls_context(tls: KafkaTlsSettings) -> ssl.SSLContext:
    trusted = _pem(tls.ca_file, tls.ca_pem, tls.ca_password)
    identity = _pem(tls.cert_file, tls.cert_pem, tls.cert_password, tls.key_password) + _pem(tls.key_file, tls.key_pem)
    try:
        context = ssl.create_default_context(cadata=trusted or None)
    except (ssl.SSLError, ValueError, TypeError):
        raise ConfigError("kafka.tls: the certificates to trust cannot be read; check ca_file") from None
    context.check_hostname = tls.verify_hostname
    # Python 3.13 would refuse what Java accepts, such as the CA of Kafka's own instructions.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if identity:
        with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL takes a key only from a file
            print(identity, file=file, flush=True)
            try:
                context.load_cert_chain(file.name, password=tls.key_password or "")
            except (ssl.SSLError, ValueError):
                raise ConfigError(
                    "kafka.tls: the client's key is missing or does not fit; check key_file and key_password"
                ) from None
    return context


def _pem(path: Path | None, text: str | None, *passwords: str | None) -> str:
    if not (path or text):
        return ""
    try:
        if path and path.stat().st_size > MAX_STORE_BYTES:
            raise ValueError("it is over 8 MiB")
        if pem := as_pem(path.read_bytes() if path else str(text).encode(), *passwords):
            return pem
        raise ValueError("it holds no certificate or key")
    except (OSError, ValueError) as error:
        raise ConfigError(f"kafka.tls: cannot use {path or 'the PEM text'}: {error}") from None
