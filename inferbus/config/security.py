"""How to reach a secured Kafka."""

from typing import Literal, Self

from pydantic import FilePath, field_validator, model_validator

from inferbus.config.values import HttpUrl, Section, key, secret

Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]


class KafkaTlsSettings(Section):
    ca_file: FilePath | None = key(None, "Certificates to trust, as PEM, JKS or PKCS12. Unset means the system's.")
    ca_password: str | None = secret("The password of `ca_file`, if it is PKCS12.")
    ca_pem: str | None = key(None, "Certificates to trust, as text.")
    cert_file: FilePath | None = key(None, "A client certificate for mTLS, as PEM, or a JKS or PKCS12 key store.")
    cert_password: str | None = secret("The password of that key store.")
    cert_pem: str | None = key(None, "A client certificate, as text.")
    key_file: FilePath | None = key(None, "Its private key, if that is not in `cert_file`.")
    key_password: str | None = secret("The password of the private key.")
    key_pem: str | None = secret("Its private key, as text.")
    verify_hostname: bool = key(True, "Whether a broker's certificate must hold its name.")

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if (self.key_file or self.key_pem) and not (self.cert_file or self.cert_pem):
            raise ValueError("a key needs its certificate; set cert_file")
        return self


class SaslSettings(Section):
    mechanism: Mechanism = key("PLAIN", "How to log in.")
    username: str | None = key(None, "For PLAIN and SCRAM.")
    password: str | None = secret("For PLAIN and SCRAM.")
    password_file: FilePath | None = key(None, "A file that holds the password.")
    token_file: FilePath | None = key(None, "For OAUTHBEARER: a file with a token. It is read for each connection.")
    token_url: HttpUrl | None = key(None, "For OAUTHBEARER: an OAuth token endpoint, for client credentials.")
    client_id: str | None = key(None, "For `token_url`.")
    client_secret: str | None = secret("For `token_url`.")
    client_secret_file: FilePath | None = key(None, "A file that holds the client secret.")
    scope: str | None = key(None, "For `token_url`.")
    extensions: dict[str, str] = key({}, "SASL extensions to send with the token, such as `logicalCluster`.")
    aws_region: str | None = key(None, "For AWS_MSK_IAM. Unset means the region in the brokers' names.")
    aws_role_arn: str | None = key(None, "For AWS_MSK_IAM: a role to assume.")
    aws_profile: str | None = key(None, "For AWS_MSK_IAM: a profile of the AWS credentials file.")

    @field_validator("mechanism", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return str(value).upper()

    @property
    def lacking(self) -> str | None:
        if self.mechanism == "AWS_MSK_IAM":
            return None
        if self.mechanism != "OAUTHBEARER":
            return None if self.username and (self.password or self.password_file) else "username and password"
        client = self.token_url and self.client_id and (self.client_secret or self.client_secret_file)
        return None if self.token_file or client else "token_file, or token_url with client_id and client_secret"
