"""Amazon MSK's IAM login, which is OAUTHBEARER with a signed URL for a token."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from aiokafka.abc import AbstractTokenProvider

from inferbus.config import KafkaSettings
from inferbus.errors import ConfigError, missing_extra
from inferbus.kafka.security.oauth import NoToken

_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


class IamTokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, kafka: KafkaSettings) -> None:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer
        except ImportError:
            raise missing_extra("AWS_MSK_IAM", "msk") from None
        sasl, in_name = kafka.sasl, _REGION.search(kafka.servers)
        if not (region := sasl.aws_region or (in_name and in_name[1])):
            raise ConfigError("the brokers' names hold no AWS region; set kafka.sasl.aws_region")
        self._sign: Callable[[], tuple[str, int]] = partial(signer.generate_auth_token, region)
        if sasl.aws_role_arn:
            self._sign = partial(signer.generate_auth_token_from_role_arn, region, sasl.aws_role_arn)
        elif sasl.aws_profile:
            self._sign = partial(signer.generate_auth_token_from_profile, region, sasl.aws_profile)

    async def token(self) -> str:
        try:
            token, _ = await asyncio.to_thread(self._sign)
        except Exception as error:  # with no credentials at all, the signer raises AttributeError
            said = "none were found" if isinstance(error, AttributeError) else error
            raise NoToken(f"cannot sign in to MSK with this process's AWS credentials: {said}") from None
        return token
