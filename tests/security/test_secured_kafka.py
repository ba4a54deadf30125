"""A real broker, secured each way."""

import asyncio
import base64
import json
import re
import secrets
import time
from pathlib import Path

import httpx
import openai
import pytest
from aiohttp import web
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from inferbus import Client
from inferbus.config import load_config
from inferbus.errors import InferbusError
from inferbus.kafka.errors import explain
from inferbus.kafka.records import Message
from inferbus.kafka.security.options import security_options
from inferbus.kafka.transactor import Transactor
from tests.security.broker import MODULE, PASSWORD, SecuredKafka, token
from tests.support.bus import Bus
from tests.support.chat import says
from tests.support.jobs import ended, line, start_job
from tests.support.schemas import check_records
from tests.support.stub import StubModel, failure, rows
from tests.support.talking import Talk
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("security")

TRUST = "ssl.ca.location={folder}/ca.pem\n"
SASL = f"security.protocol=SASL_SSL\n{TRUST}"
TOKEN_FROM = (
    "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file:{folder}/"
)
LOGIN = f'username="admin" \\\n  password="{PASSWORD}"'
WAYS = {
    "TLS": ("TLS", f"security.protocol=ssl\n{TRUST}"),
    "mTLS, PEM": (
        "MTLS",
        f"{TRUST}ssl.certificate.location={{folder}}/client.crt\n"
        f"ssl.key.location={{folder}}/client.key\nssl.key.password={PASSWORD}",
    ),
    **{
        f"mTLS, {kind}": (
            "MTLS",
            f"security.protocol = SSL\nssl.truststore.location = {{folder}}/ca.{kind}\n"
            f"ssl.truststore.password = {PASSWORD}\nssl.keystore.location = {{folder}}/client.{kind}\n"
            f"ssl.keystore.password = {PASSWORD}\nlinger.ms = 5",
        )
        for kind in ("jks", "p12")
    },
    "PLAIN": ("SASL", f"{SASL}sasl.jaas.config={MODULE.format('plain.PlainLoginModule', LOGIN)}"),
    "SCRAM-SHA-256": ("SASL", f"{SASL}sasl.mechanisms=SCRAM-SHA-256\nsasl.username=admin\nsasl.password={PASSWORD}"),
    "SCRAM-SHA-512": (
        "SASL",
        f"{SASL}sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={MODULE.format('scram.ScramLoginModule', LOGIN)}",
    ),
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured")) as running:
        yield running
        running.kill()


@pytest.fixture
def bus(broker, tmp_path):
    """The test itself uses the open listener. Its services get only what `use` gives them."""
    with Bus(broker.bootstrap, f"m{secrets.token_hex(4)}", tmp_path) as bus:
        del bus.env["INFERBUS_BOOTSTRAP"]
        bus.env |= {"INFERBUS_KAFKA__CONNECT_TIMEOUT": "2s"}
        yield bus


def use(bus, broker, listener, properties, patience="30s"):
    path = bus.folder / f"{secrets.token_hex(4)}.properties"
    path.write_text(
        f"# as an operator has it\nbootstrap.servers={broker.at[listener]}\n{properties.format(folder=broker.folder)}\n"
    )
    bus.env["INFERBUS_KAFKA_PROPERTIES"] = str(path)
    (bus.folder / "client.yaml").write_text(
        json.dumps({"kafka": {"properties": str(path), "connect_timeout": patience}})
    )
    return bus.folder / "client.yaml"


def log_in(bus, broker, user):
    (bus.folder / "password").write_text(f"{PASSWORD}\n")
    bus.env["INFERBUS_KAFKA__SASL__PASSWORD_FILE"] = str(bus.folder / "password")
    return use(bus, broker, "SASL", f"{SASL}sasl.username={user}\nsasl.password={PASSWORD}")


def grant_as_documented(broker, bus, user, who):
    page = (Path(__file__).parents[2] / "docs/reference/security.md").read_text()
    granted = re.findall(rf"^\| {who} \| ([\w, ]+) \| ([a-z ]+) \| (.*?) \|", page, re.MULTILINE)
    assert granted
    for operations, kind, names in granted:
        for operation in operations.split(", "):
            for name in re.findall(r"`(.*?)`", names):
                broker.grant(user, operation, kind, name.replace("NAME", bus.name))


def test_a_gateway_needs_only_its_documented_rights(bus, broker, stub):
    log_in(bus, broker, "gateway")
    for kind in ("requests", "results", "control"):
        bus.create(bus.topic(kind))
    grant_as_documented(broker, bus, "gateway", "gateway")
    gateway = bus.start(
        "gateway", "--port=0", f"--set=models.{bus.name}.url={stub.url}", "--set=gateway.max_lag=9"
    ).wait_ready()
    with httpx.Client(base_url=gateway.url, timeout=60, trust_env=False) as http:
        place = http.post(f"/models/{bus.name}/requests", json=rows(1)).headers["location"]
        assert [http.request(verb, place).status_code for verb in ("GET", "DELETE")] == [202, 202]
    assert "warning" not in gateway.log


def test_a_gateway_serves_without_the_rights_for_batches_and_the_documented_ones_are_enough(bus, broker, stub):
    stub.behaviour = lambda call: says("yes")
    bus.forwarder(stub.url, "openai", env={"INFERBUS_BOOTSTRAP": bus.bootstrap}).wait_ready()
    log_in(bus, broker, "batches")
    gateway = bus.start("gateway", "--port=0", "--set=batches.folder=files").wait_ready()
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)
    for _ in range(2):
        with pytest.raises(openai.InternalServerError, match=r"inferbus\.batches\.\w+ .* grant"):
            client.batches.list()
    assert gateway.log.count("warning") == 1 and gateway.get("/readyz")[0] == 200

    bus.create("inferbus.batches.jobs", cleanup_policy="compact")
    bus.create("inferbus.batches.state", cleanup_policy="compact")
    grant_as_documented(broker, bus, "batches", "`batch-worker`")
    worker = bus.start("batch-worker", "--set=batches.folder=files")
    assert ended(client, start_job(client, line("a", bus.name))).request_counts.completed == 1
    assert "warning" not in worker.log


@pytest.mark.parametrize("way", WAYS)
def test_a_request_gets_its_result(bus, broker, stub, way):
    config = use(bus, broker, *WAYS[way])
    forwarder = bus.forwarder(stub.url)
    with Client(config=config) as client:
        assert client.infer(bus.name, rows(1)).output == {"predictions": [1]}
    assert PASSWORD not in forwarder.log + repr(client._client.config)


def test_oauth_tokens_are_refreshed_while_logins_expire(bus, broker, stub):
    jaas = MODULE.format("oauthbearer.OAuthBearerLoginModule", "clientId=me clientSecret=sesame")
    with StubModel() as issuer:
        issuer.behaviour = lambda call: web.json_response({"access_token": token(3), "expires_in": 3})
        config = use(
            bus, broker, "OAUTH",
            f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.scope=kafka\n"
            f"sasl.oauthbearer.token.endpoint.url={issuer.url}/token\n"
            f"sasl.jaas.config={jaas}",
        )  # fmt: skip
        forwarder = bus.forwarder(stub.url, delivery="exactly-once").wait_ready()
        with Client(config=config) as client:
            sent, until = [], time.monotonic() + 7  # two lives of a token
            while time.monotonic() < until:
                sent.append(client.infer(bus.name, rows(len(sent))))
            assert client.state(bus.name, sent[-1].id).status == "ok"

    assert [result.output for result in sent] == [{"predictions": [n]} for n in range(len(sent))]
    assert len(bus.results.to_the_end()) == len(sent) and forwarder.process.poll() is None
    assert issuer.calls[0].body == b"grant_type=client_credentials&scope=kafka"
    assert issuer.calls[0].headers["authorization"] == f"Basic {base64.b64encode(b'me:sesame').decode()}"


def test_msks_login_sends_a_signed_url_as_its_token(tmp_path, monkeypatch):
    """No broker here can check the token, so this has not met MSK."""
    (tmp_path / "client.properties").write_text(
        "bootstrap.servers=b-1.x.c2.kafka.eu-west-1.amazonaws.com:9098\nsecurity.protocol=SASL_SSL\n"
        "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;"
    )
    monkeypatch.setenv("INFERBUS_KAFKA_PROPERTIES", str(tmp_path / "client.properties"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "sesame")
    options = security_options(load_config().kafka)

    url = base64.urlsafe_b64decode(asyncio.run(options["sasl_oauth_token_provider"].token()) + "==").decode()
    assert options["sasl_mechanism"] == "OAUTHBEARER"
    assert re.match(
        r"https://kafka.eu-west-1.amazonaws.com/\?Action=kafka-cluster%3AConnect.*AKIDEXAMPLE.*Signature", url
    )


@pytest.mark.parametrize(
    ("listener", "properties", "said"),
    [
        ("SASL", f"{SASL}sasl.username=admin\nsasl.password=wrong-one", "refused the PLAIN login"),
        (
            "SASL",
            f"{SASL}sasl.mechanism=SCRAM-SHA-512\nsasl.username=admin\nsasl.password=wrong-one",
            "refused the SCRAM",
        ),
        ("OAUTH", "security.protocol=SASL_PLAINTEXT\nsasl.username=a\nsasl.password=wrong-one", "does not offer PLAIN"),
        ("TLS", "ssl.ca.location={folder}/stranger.pem", "is not trusted"),
        ("MTLS", TRUST, "client certificate"),
        ("TLS", "security.protocol=PLAINTEXT", "check kafka.security_protocol"),
        ("SASL", TRUST, "check kafka.security_protocol"),
        (
            "MTLS",
            f"{TRUST}ssl.keystore.location={{folder}}/client.jks\nssl.keystore.password=wrong-one",
            "password of its key",
        ),
        ("OAUTH", f"{TOKEN_FROM}expired", "the token"),
    ],
)
def test_a_failure_to_connect_is_one_line_with_its_cause(bus, broker, listener, properties, said):
    (broker.folder / "expired").write_text(token(-100))
    with Client(config=use(bus, broker, listener, properties, "2s")) as client, pytest.raises(InferbusError) as caught:
        client.send(bus.name, rows(1))
    assert said in str(caught.value)
    assert "\n" not in str(caught.value) and "wrong-one" not in str(caught.value)


def test_each_missing_right_is_named_and_the_documented_ones_are_enough(bus, broker, stub):
    def complaint():
        lines = bus.run(
            "forwarder", bus.name, f"--url={stub.url}", "--delivery=exactly-once", "--log-level=warning", status=1
        ).stderr
        line, *others = [
            line
            for line in lines.splitlines()
            if not re.search("running without `inferbus pause`|may be repeated|no history", line)
        ]
        assert not others, lines
        return line

    log_in(bus, broker, "nobody")
    assert "does not exist, or this user may not see it" in complaint()
    for kind in ("requests", "results", "dead-letter"):
        bus.create(bus.topic(kind))
        broker.grant("nobody", "describe", "topic", bus.topic(kind))
    assert f"the consumer group inferbus.{bus.name}; grant it Read" in complaint()
    broker.grant("nobody", "read", "group", f"inferbus.{bus.name}")
    broker.grant("nobody", "write", "transactional id", f"inferbus.{bus.name}.*")
    assert f"the topic {bus.requests}; grant it Read" in complaint()

    for operation, kind, name in (("read", "topic", bus.requests), ("read", "group", f"inferbus.{bus.name}")):
        broker.grant("forwarder", operation, kind, name)
    broker.grant("forwarder", "describe", "topic", f"inferbus.{bus.name}.*")
    log_in(bus, broker, "forwarder")
    assert f"the transactional id inferbus.{bus.name}.{bus.requests}.0; grant it Write" in complaint()
    broker.grant("forwarder", "write", "transactional id", f"inferbus.{bus.name}.*")
    bus.send(rows(1), 1)
    forwarder = bus.forwarder(stub.url, delivery="exactly-once")
    forwarder.wait_for_log(f"write to the topic {bus.topic('results')}; grant it Write")
    grant_as_documented(broker, bus, "forwarder", "forwarder")
    assert bus.results.by_id(1)["1"]["status"] == "ok"

    log_in(bus, broker, "client")
    grant_as_documented(broker, bus, "client", "client, `send`, `batch`")
    (bus.folder / "in.jsonl").write_text(json.dumps(rows(2)))
    assert json.loads(bus.run("batch", bus.name, "-i", "in.jsonl", "-o", "-").stdout)["output"] == {"predictions": [2]}
    assert json.loads(bus.run("send", bus.name, json.dumps(rows(3))).stdout)["output"] == {"predictions": [3]}
    # It may not read the requests, so it finds a result, and cannot tell that an id was never sent.
    assert json.loads(bus.run("result", bus.name, "1").stdout)["status"] == "ok"
    assert json.loads(bus.run("result", bus.name, "never", status=3).stdout)["status"] == "pending"


def test_with_only_the_first_releases_rights_it_says_once_what_it_lacks_and_serves(bus, broker, stub):
    for kind in ("requests", "results", "dead-letter", "hook.callback"):
        bus.create(bus.topic(kind))
        for operation in ("read", "write"):
            broker.grant("old", operation, "topic", bus.topic(kind))
    for group in ("", ".hook.callback", ".replay"):
        broker.grant("old", "read", "group", f"inferbus.{bus.name}{group}")
    log_in(bus, broker, "old")
    bus.send_all({"good": rows(1), "bad": b"{"})
    with StubModel() as receiver:
        receiver.behaviour = lambda call: failure(400)
        forwarder = bus.forwarder(stub.url, hooks__callback__url=receiver.url, allow__callbacks=["http://*.example"])
        forwarder.wait_metric("inferbus_hook_outcomes_total", 2, status="failed")

    assert forwarder.stop() == 0
    for lack in ("running without `inferbus pause`", "gives up on is not kept", "a dead host may hold up"):
        assert forwarder.log.count(lack) == 1
    assert "Replayed 1 " in bus.run("replay", bus.name).stderr
    assert "Replayed 0 " in bus.run("replay", bus.name).stderr


def test_streams_and_retention_say_what_right_they_lack_and_work_with_the_documented_ones(bus, broker, stub):
    async def talk(call):
        if not call.json.get("stream"):
            return web.json_response({"choices": [{"message": {"content": "Hello"}}]})
        await (answer := Talk(call)).say("Hel", "lo")
        return await answer.finish()

    def streamed():
        with Client(config=config) as client:
            return [part.text for part in client.stream(bus.name, {"messages": []}) if part.text]

    for kind in ("requests", "results", "dead-letter", "chunks"):
        bus.create(bus.topic(kind))
        for operation in ["describe"] if kind == "chunks" else ["read", "write"]:
            broker.grant("talker", operation, "topic", bus.topic(kind))
    broker.grant("talker", "read", "group", f"inferbus.{bus.name}")
    stub.behaviour, config = talk, log_in(bus, broker, "talker")
    forwarder = bus.forwarder(stub.url, "openai", retention="1d").wait_ready()
    assert streamed() == streamed() == ["Hello"]
    forwarder.wait_for_log("answers come whole.*grant it Write")
    assert forwarder.stop() == 0 and forwarder.log.count("answers come whole") == 1

    bus.create(bus.topic("control"))
    grant_as_documented(broker, bus, "talker", "forwarder")
    grant_as_documented(broker, bus, "talker", "client, `send`, `batch`")
    forwarder = bus.forwarder(stub.url, "openai", retention="10s").wait_ready()
    wait_for(lambda: streamed() == ["Hel", "lo"])
    forwarder.wait_for_log("`retention` is not kept.*grant it AlterConfigs")
    grant_as_documented(broker, bus, "talker", "with `retention`")
    forwarder.wait_for_log("results now keeps records for at most 10s")
    assert forwarder.stop() == 0
    grant_as_documented(broker, bus, "talker", "`remove`")
    assert "Removed" in bus.run("remove", bus.name, "--yes").stdout


def test_exactly_once_goes_on_without_the_right_to_copy_its_commits(bus, broker, stub):
    for kind in ("requests", "results", "dead-letter", "checkpoints"):
        bus.create(bus.topic(kind))
        for operation in ["describe"] if kind == "checkpoints" else ["read", "write"]:
            broker.grant("exact", operation, "topic", bus.topic(kind))
    broker.grant("exact", "read", "group", f"inferbus.{bus.name}")
    broker.grant("exact", "write", "transactional id", f"inferbus.{bus.name}.*")
    log_in(bus, broker, "exact")
    bus.send_all({n: rows(n) for n in range(20)})
    forwarder = bus.forwarder(stub.url, delivery="exactly-once")
    bus.results.by_id(20)

    assert forwarder.stop() == 0 and len(bus.results.to_the_end()) == 20
    assert len(re.findall(f"may be repeated.*{bus.topic('checkpoints')}; grant it Write", forwarder.log)) == 1


def test_events_need_only_their_documented_rights_and_none_to_write_the_source(bus, broker, stub):
    for topic in (
        *map(bus.topic, ("requests", "results", "dead-letter", "control", "checkpoints")),
        "SOURCE",
        "EMITTED",
    ):
        bus.create(topic)
    grant_as_documented(broker, bus, "guest", "forwarder")
    log_in(bus, broker, "guest")
    bus.send(rows(1), topic="SOURCE")
    bus.forwarder(stub.url, source__topic="SOURCE", emit__topic="EMITTED", delivery="exactly-once")
    assert bus.watch("EMITTED").wait(1)[0].json == {"predictions": [1]}
    check_records("checkpoints", bus.watch(bus.topic("checkpoints")).wait(1))


def test_stages_and_commands_work_with_their_documented_rights(bus, broker, stub):
    def become(user, *rows_of_the_table):
        log_in(bus, broker, user)
        for who in rows_of_the_table:
            grant_as_documented(broker, bus, user, who)

    for kind in ("requests", "results", "dead-letter", "stage.b", "latency", "control", "replayed"):
        bus.create(bus.topic(kind))
    stages = [{"name": name, "url": stub.url, "protocol": "v1", "delivery": "exactly-once"} for name in "ab"]
    (bus.folder / "pipeline.yaml").write_text(json.dumps({"pipelines": {bus.name: {"stages": stages}}}))
    stub.behaviour = lambda call: failure(400) if len(stub.calls) == 2 else None
    become("stage", "forwarder", "stage")
    for name in "ab":
        bus.start("stage", bus.name, name, "--config=pipeline.yaml")
    bus.send(rows(1), "r")
    bus.dead_letters.wait(1)

    become("replayer", "`replay`")
    bus.run("replay", bus.name)
    bus.results.wait(2)
    become("operator", "`pause`, `resume`")
    bus.run("pause", bus.name)
    become("viewer", "`status`, `errors`, `tail`, `result`")
    assert [len(json.loads(bus.run("errors", bus.name, "--json", *more).stdout)) for more in ([], ["--all"])] == [0, 1]
    assert json.loads(bus.run("result", bus.name, "r").stdout)["output"] == {"predictions": [1]}
    assert json.loads(bus.run("result", bus.name, "never", status=4).stdout)["status"] == "unknown"
    assert len(bus.run("tail", bus.name, "--no-follow").stdout.splitlines()) == 2
    (status,) = json.loads(bus.run("status", bus.name, "--json").stdout)
    assert (status["consumers"], status["ok"], status["error"], status["paused"]) == (2, 1, 1, True)
    assert status["backlogs"][0]["retention_seconds"] == 7 * 86400

    become("job", "`batch --url`")
    done = bus.run("batch", bus.name, f"--url={stub.url}", "-i", "-", "-o", "-", input=json.dumps(rows(2)))
    assert json.loads(done.stdout)["output"] == {"predictions": [2]}


@pytest.mark.parametrize("way", ["its documented rights", "mTLS, PEM", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_the_reloader_works_with(bus, broker, way):
    """Faust has clients of its own, so each kind of credential takes another way in."""
    if way in WAYS:
        use(bus, broker, *WAYS[way])
    elif way == "OAUTHBEARER":
        (broker.folder / "token").write_text(token(600))
        use(bus, broker, "OAUTH", f"{TOKEN_FROM}token")
    else:
        log_in(bus, broker, "reloader")
        grant_as_documented(broker, bus, "reloader", "reloader")
    prefix = bus.env["INFERBUS_KAFKA__PREFIX"] = "inferbus" if way == "its documented rights" else bus.name
    for topic in (".discovery", ".commands", ".status", ".dead-letter", ".by-fleet", "-state-changelog"):
        bus.create(f"{prefix}.fleets{topic}")
    reloader = bus.start("reloader", "--http-port=0")
    bus.send({"fleet": "a/b", "address": "127.0.0.1:1", "state": "up"}, topic=f"{prefix}.fleets.discovery")

    status = bus.watch(f"{prefix}.fleets.status")
    wait_for(
        lambda: any(record.json.get("replicas") == ["127.0.0.1:1"] for record in status.poll()), lambda: reloader.log
    )


def test_forbidden_reply_and_log_topics_and_a_small_commit_limit_lose_nothing_in_a_transaction(bus, broker, stub):
    for kind in ("requests", "results", "dead-letter", "rows"):
        bus.create(bus.topic(kind))
    closed, log = bus.topic("closed"), bus.topic("log")
    for topic in (closed, log):
        bus.create(topic)
        broker.grant("forwarder", "describe", "topic", topic)
    log_in(bus, broker, "forwarder")
    grant_as_documented(broker, bus, "forwarder", "forwarder")
    stub.hold(0)
    # Every other one is refused at once, so the first commit has more runs than the broker takes.
    for n in range(400):
        bus.queue(
            b"{" if n % 2 else rows(n),
            n,
            key=None if n % 2 else b"held",
            headers={"inferbus-reply-to": closed} if n % 3 == 2 else {},
        )
    bus.flush()
    forwarder = bus.forwarder(
        stub.url, delivery="exactly-once", ordering="key", allow__reply_topics=[closed], hooks__request_log=log
    )
    bus.results.wait(1)
    stub.release()

    wait_for(lambda: bus.committed()[0] == 400, lambda: forwarder.log)
    assert sorted(int(record.id) for record in bus.results.to_the_end()) == list(range(400))


def test_a_transaction_that_is_refused_one_topic_sends_nothing_to_the_others(bus, broker):
    allowed, refused = bus.topic("results"), bus.topic("refused")
    for topic in (allowed, refused):
        bus.create(topic)
        broker.grant("forwarder", "write" if topic == allowed else "describe", "topic", topic)
    broker.grant("forwarder", "write", "transactional id", f"{bus.name}*")
    kafka = load_config(log_in(bus, broker, "forwarder")).kafka
    transactor = Transactor(kafka, bus.name, TopicPartition("t", 0))

    async def write():
        await transactor.open()
        for topic in (allowed, refused):
            await transactor._producer.partitions_for(topic)
        await transactor.begin()
        unwritten = await transactor.write([Message(topic, None, b"1", []) for topic in (allowed, refused)])
        await transactor.close()
        return {message.topic: type(error) for message, error in unwritten}

    # An answer of the broker's for the first would show that its batch had been sent.
    assert asyncio.run(write()) == {allowed: KafkaError, refused: TopicAuthorizationFailedError}


def test_a_commit_for_a_topic_that_may_not_be_read_names_the_right(bus, broker):
    """An exactly-once service may come to this before its first fetch is refused."""
    bus.create(bus.requests)
    broker.grant("forwarder", "describe", "topic", bus.requests)
    broker.grant("forwarder", "read", "group", bus.name)
    broker.grant("forwarder", "write", "transactional id", f"{bus.name}*")
    kafka = load_config(log_in(bus, broker, "forwarder")).kafka
    transactor = Transactor(kafka, bus.name, TopicPartition(bus.requests, 0))

    async def commit():
        await transactor.open()
        await transactor.begin()
        with pytest.raises(KafkaError) as caught:
            await transactor.commit((0, ""))
        await transactor.close()
        return caught.value

    assert f"the topic {bus.requests}; grant it Read" in explain(asyncio.run(commit()))
