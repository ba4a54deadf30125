"""One broker with a listener for each way of securing it, and with ACLs."""

import base64
import json
import subprocess
import time
from pathlib import Path

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from inferbus.local.broker import EmbeddedKafka
from inferbus.local.java import find_java
from inferbus.runtime.processes import free_port
from tests.support.waiting import wait_for

PASSWORD = "pass-w0rd"
MODULE = "org.apache.kafka.common.security.{} required {};"
LISTENERS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "OAUTH": "SASL_PLAINTEXT"}
LIMITED = (
    "talker",
    "old",
    "exact",
    "operator",
    "forwarder",
    "reloader",
    "client",
    "stage",
    "job",
    "viewer",
    "replayer",
    "nobody",
)
LIMITED += "guest", "gateway", "batches"


def token(life):
    """Unsigned, which the broker's built-in validator accepts. It checks the times."""
    claims = {"sub": "admin", "iat": time.time() - 1, "exp": time.time() + life}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
    return b".".join([*parts, b""]).decode()


class SecuredKafka(EmbeddedKafka):
    """Its plain listener lets a test in as a super user. Logins last two seconds, and commits hold little."""

    def __init__(self, folder):
        self.folder = folder
        self.at = {name: f"127.0.0.1:{free_port()}" for name in LISTENERS}
        self._write_certificates()
        port, controller = free_port(), f"127.0.0.1:{free_port()}"
        listeners = self.at | {"PLAINTEXT": f"127.0.0.1:{port}", "CONTROLLER": controller}
        kinds = LISTENERS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in ("admin", *LIMITED))
        scram = MODULE.format("scram.ScramLoginModule", "")
        properties = {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in kinds.items()),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:^.*CN=(admin).*$/$1/",
            "listener.name.mtls.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": MODULE.format("plain.PlainLoginModule", users),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": MODULE.format(
                "oauthbearer.OAuthBearerLoginModule", 'unsecuredLoginStringClaim_sub="admin"'
            ),
            "listener.name.oauth.connections.max.reauth.ms": 2000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin",
            "auto.create.topics.enable": "false",
            "offset.metadata.max.bytes": 256,
            "num.network.threads": 1,
        }
        super().__init__(folder / "kafka", port, properties=properties)

    def start(self):
        super().start()
        self.admin = AdminClient({"bootstrap.servers": self.bootstrap})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion("admin", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
            self.admin.alter_user_scram_credentials([user])["admin"].result()

    def grant(self, user, operation, kind, name):
        """A name that ends in `*` is a prefix."""
        pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
        resource = ResourceType[kind.upper().replace(" ", "_")], name.removesuffix("*"), pattern
        right = AclOperation[operation.upper().replace("CONFIGS", "_CONFIGS")]
        binding = AclBinding(*resource, f"User:{user}", "*", right, AclPermissionType.ALLOW)
        self.admin.create_acls([binding])[binding].result()
        wait_for(lambda: self.admin.describe_acls(AclBindingFilter(*binding._to_tuple())).result())

    def _write_certificates(self):
        ca, folder = trustme.CA(), self.folder
        ca.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
        for name, issued in {
            "broker": ca.issue_cert("127.0.0.1"),
            "client": ca.issue_cert("c", common_name="admin"),
        }.items():
            key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
            certificate = issued.cert_chain_pems[0].bytes()
            encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
            (folder / f"{name}.pem").write_bytes(
                key.private_bytes(*encoding, serialization.NoEncryption()) + certificate
            )
        locked = serialization.BestAvailableEncryption(PASSWORD.encode())
        (folder / "client.key").write_bytes(key.private_bytes(*encoding, locked))
        (folder / "client.crt").write_bytes(certificate)
        store = pkcs12.serialize_key_and_certificates(
            b"c", key, x509.load_pem_x509_certificate(certificate), None, locked
        )
        (folder / "client.p12").write_bytes(store)
        # The JDK's own tool, so that the stores are what operators have.
        keytool = [Path(find_java()).resolve().with_name("keytool"), "-noprompt", "-J-XX:TieredStopAtLevel=1"]
        for arguments in (
            "-importcert -file ca.pem -keystore ca.jks -storetype JKS -storepass {0}",
            "-importcert -file ca.pem -keystore ca.p12 -storetype PKCS12 -storepass {0}",
            "-importkeystore -srckeystore client.p12 -srcstorepass {0} "
            "-destkeystore client.jks -deststoretype JKS -deststorepass {0}",
        ):
            subprocess.run([*keytool, *arguments.format(PASSWORD).split()], cwd=folder, check=True, capture_output=True)
