"""Reads an operator's client.properties, in Java's spelling or librdkafka's, as `kafka` settings."""

import re
from collections.abc import Iterator
from pathlib import Path

from inferbus.config.source import KeyPath, read_text
from inferbus.errors import ConfigError

_KEYS = {
    "bootstrap.servers": "bootstrap",
    "client.id": "client_id",
    "max.request.size": "max_request_bytes",
    "message.max.bytes": "max_request_bytes",
    "security.protocol": "security_protocol",
    "sasl.mechanism": "sasl.mechanism",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.username": "sasl.username",
    "sasl.password": "sasl.password",
    "sasl.oauthbearer.token.endpoint.url": "sasl.token_url",
    "sasl.oauthbearer.client.id": "sasl.client_id",
    "sasl.oauthbearer.client.secret": "sasl.client_secret",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.client_id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.client_secret",
    "sasl.oauthbearer.scope": "sasl.scope",
    "ssl.ca.location": "tls.ca_file",
    "ssl.ca.pem": "tls.ca_pem",
    "ssl.certificate.location": "tls.cert_file",
    "ssl.certificate.pem": "tls.cert_pem",
    "ssl.key.location": "tls.key_file",
    "ssl.key.pem": "tls.key_pem",
    "ssl.key.password": "tls.key_password",
    "ssl.truststore.location": "tls.ca_file",
    "ssl.truststore.password": "tls.ca_password",
    "ssl.truststore.certificates": "tls.ca_pem",
    "ssl.keystore.location": "tls.cert_file",
    "ssl.keystore.password": "tls.cert_password",
    "ssl.keystore.certificate.chain": "tls.cert_pem",
    "ssl.keystore.key": "tls.key_pem",
}
_JAAS_KEYS = {
    "username": "username",
    "password": "password",
    "clientId": "client_id",
    "clientSecret": "client_secret",
    "scope": "scope",
    "awsRoleArn": "aws_role_arn",
    "awsProfileName": "aws_profile",
    "oauth.client.id": "client_id",  # Strimzi's names
    "oauth.client.secret": "client_secret",
    "oauth.scope": "scope",
    "oauth.token.endpoint.uri": "token_url",
}
_JAAS_OPTION = re.compile(r"""([\w.]++)\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|([^\s;]++))""")
_PROVIDED = re.compile(r"\$\{\w+:[^}]*\}")


def read_properties(path: Path) -> Iterator[tuple[KeyPath, object, str]]:
    """Yields each setting's path under `kafka`, its value and its place. Other keys of a client are passed over."""
    import javaproperties

    try:
        properties = javaproperties.loads(read_text(path, fallback="latin-1"))
    except ValueError:
        raise ConfigError(f"{path}: a `\\u` escape is malformed; write a backslash as two") from None
    if "software.amazon.msk" in properties.get("sasl.login.callback.handler.class", ""):
        properties["sasl.mechanism"] = "AWS_MSK_IAM"  # in its other spelling, which is OAUTHBEARER
    found = [(name, setting) for name, value in properties.items() for setting in _settings(name, value.strip())]
    if not found:
        raise ConfigError(f"{path} has no key that says how to reach Kafka, such as security.protocol")
    for name, (keys, value) in found:
        if _PROVIDED.search(properties[name]):
            raise ConfigError(f"{path}: {name}: Java's config providers cannot run here; set kafka.{keys} instead")
        yield tuple(keys.split(".")), value, f"{path}: {name}"


def _settings(name: str, value: str) -> Iterator[tuple[str, object]]:
    if name == "ssl.endpoint.identification.algorithm":
        yield "tls.verify_hostname", value.lower() not in ("", "none")
    elif name == "request.timeout.ms" and value:
        yield "request_timeout", f"{value}ms"
    elif name == "sasl.jaas.config":
        yield from _jaas(value)
    elif name == "sasl.oauthbearer.extensions":
        yield "sasl.extensions", dict(pair.strip().partition("=")[::2] for pair in value.split(",") if pair)
    elif name == "sasl.oauthbearer.token.endpoint.url" and value.startswith("file:"):
        yield "sasl.token_file", value.removeprefix("file:").removeprefix("//")
    elif name == "bootstrap.servers" and value:
        yield "bootstrap", re.sub(r"\w+://", "", value).rstrip(",")
    elif name in _KEYS and value:
        yield _KEYS[name], value


def _jaas(entry: str) -> Iterator[tuple[str, object]]:
    for name, *forms in _JAAS_OPTION.findall(entry):
        value = re.sub(r"\\(.)", r"\1", "".join(forms))
        if name in _JAAS_KEYS:
            yield f"sasl.{_JAAS_KEYS[name]}", value
        elif name.startswith("extension_"):
            yield f"sasl.extensions.{name.removeprefix('extension_')}", value
