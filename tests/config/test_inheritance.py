"""Credentials stay with the server that they were given for."""

import pytest

from inferbus.config.forwarder import ModelSettings
from inferbus.config.inheritance import may_share_credentials
from inferbus.config.stage import StageSettings

MAIN = {
    "url": "https://main.example/v1",
    "protocol": "mine:Mine",
    "timeout": "7s",
    "headers": {"api-key": "secret"},
    "token_file": __file__,
    "tls": {"ca_file": __file__, "cert_file": __file__, "key_file": __file__, "server_name": "main", "verify": False},
    "torchserve": {"management_url": "https://main.example:8081", "envelope": "kserve"},
    "options": {"route": "/guess", "api_key": "secret", "login": {"user": "me", "password": "secret"}},
}


def as_variant(own, main=MAIN):
    return ModelSettings.model_validate(main | {"variants": {"v": own | {"fallback": True}}}).variants["v"]


def as_branch(own, main=MAIN):
    return StageSettings.model_validate(main | {"name": "s", "parallel": [own | {"name": "b"}]}).parallel[0]


@pytest.mark.parametrize("child", [as_variant, as_branch])
@pytest.mark.parametrize("own", [{"model": "small"}, {"url": "https://MAIN.example:443/v2"}])
def test_the_same_server_gets_everything(child, own):
    settings, main = child(own), ModelSettings.model_validate(MAIN)
    for name in MAIN.keys() - {"url"}:
        assert getattr(settings, name) == getattr(main, name)


@pytest.mark.parametrize("child", [as_variant, as_branch])
@pytest.mark.parametrize(
    "url", ["https://other.example/v1", "https://main.example:8443/v1", "http://main.example:443/v1"]
)
def test_another_server_gets_no_credentials_but_the_other_settings(child, url):
    settings = child({"url": url}, MAIN | {"health": "https://main.example/up"})
    assert (settings.headers, settings.token_file, settings.health) == ({}, None, None)
    assert settings.tls.model_dump(exclude_defaults=True).keys() == {"ca_file"}
    assert (settings.torchserve.envelope, settings.torchserve.management_url) == ("kserve", None)
    assert (settings.options, settings.timeout) == ({"route": "/guess", "login": {"user": "me"}}, 7)


def test_another_server_has_its_own_credentials_with_none_mixed_in():
    settings = as_variant({"url": "https://other.example", "headers": {"x": "own"}, "tls": {"cert_file": __file__}})
    assert (settings.headers, settings.tls.key_file, settings.tls.verify) == ({"x": "own"}, None, True)


def test_another_management_api_counts_as_another_server():
    assert as_variant({"torchserve": {"management_url": "https://other.example"}}).token_file is None


def test_a_stage_with_no_server_of_its_own_gives_its_credentials_to_every_branch():
    stage = {"headers": {"api-key": "shared"}}
    assert as_branch({"url": "https://other.example"}, stage).headers == {"api-key": "shared"}


@pytest.mark.parametrize(
    ("url", "health", "shared"),
    [
        ("grpc://model:8001", "http://model:8000/ready", True),
        ("grpcs://model:8001", "https://model/ready", True),
        ("https://model", "http://model/ready", False),
        ("https://model", "https://status/ready", False),
    ],
)
def test_a_health_url_gets_credentials_only_on_the_models_host_and_as_well_encrypted(url, health, shared):
    assert may_share_credentials(url, health) is shared
