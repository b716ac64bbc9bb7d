"""ACLs and OAuth tokens, on a broker that enforces both."""

import asyncio
import base64
import json
import sys
import time

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)

from redrive import App, DeadLetter, Policy, RetryLater, Rule
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking.fencing import FENCE_KEY, Epoch
from redrive.brokers.records import Record
from redrive.errors import BrokerUnreachable, ConfigError, PublishError, PublishRefused
from tests.clients import stubs
from tests.docs.test_recipes import load_recipe
from tests.kafka.rig import DEADLINE, Rig, answer, failure, until
from tools.servers import Kafka

pytestmark = pytest.mark.xdist_group("kafka-security")

OAUTH_LISTENER = "listener.name.sasl_plaintext.oauthbearer"
# Kafka's own validator takes unsigned tokens. With a limit on re-authentication, a session ends with its token.
OAUTH_PROPERTIES = {
    "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
    f"{OAUTH_LISTENER}.sasl.jaas.config": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule "
    'required unsecuredLoginStringClaim_sub="broker";',
    f"{OAUTH_LISTENER}.connections.max.reauth.ms": 3_600_000,
}


@pytest.fixture(scope="module")
def server():
    with Kafka(OAUTH_PROPERTIES, authorizer=True) as server:
        yield server


class SecuredRig(Rig):
    """The rig's own clients are administrators. Its brokers log in as a user who starts with no rights."""

    def __init__(self, server):
        super().__init__(server.url)
        self.server = server

    async def user(self, options=None, **keywords):
        self.url = self.server.sasl_url
        return await self.broker(self.server.sasl_options | (options or {}), **keywords)

    async def prepare(self, **fields):
        self.url = self.server.url
        broker = await self.broker()
        assert not (await broker.apply([self.subscription(**fields)])).faults
        return broker

    async def grant(self, name, *operations, kind=ResourceType.TOPIC, prefix=False):
        pattern = ResourcePatternType.PREFIXED if prefix else ResourcePatternType.LITERAL
        acls = [
            AclBinding(kind, name, pattern, "User:redrive", "*", AclOperation[each], AclPermissionType.ALLOW)
            for each in operations
        ]
        await answer(self.admin.create_acls(acls))

        async def granted():
            return set(acls) <= set(await self._acls())

        await until(granted)

    async def revoke_all(self):
        await answer(self.admin.delete_acls([EVERY_ACL]))

        async def revoked():
            return not await self._acls()

        await until(revoked)

    async def _acls(self):
        return await asyncio.wrap_future(self.admin.describe_acls(EVERY_ACL))


EVERY_ACL = AclBindingFilter(
    ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY
)


@pytest.fixture
async def rig(server):
    async with SecuredRig(server) as rig:
        await rig.revoke_all()
        yield rig


async def succeeds(action):
    try:
        await action()
    except PublishError:
        return False
    return True


async def redrive(rig, folder, *arguments):
    options = [f"--option={key}={value}" for key, value in rig.server.sasl_options.items()]
    command = [sys.executable, "-m", "redrive", *arguments, "--broker", rig.server.sasl_url, *options]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=pipe, stderr=pipe)
    stdout, stderr = await asyncio.wait_for(process.communicate(), DEADLINE)
    assert process.returncode == 0, stderr.decode()
    return stdout.decode()


async def test_the_documented_acls_are_enough_for_an_app_and_for_the_dlq_commands(rig, tmp_path):
    own = f"{rig.topic}.{rig.group}."
    await rig.create(rig.topic)
    for body in (b"{}", b"not json"):
        await rig.produce(rig.topic, body, key=body)
    await rig.produce(rig.topic, b'{"second": 1}', key=b"not json")
    await rig.grant(rig.topic, "READ", "DESCRIBE_CONFIGS")
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    await rig.grant(own, "CREATE", "WRITE", "DESCRIBE_CONFIGS", prefix=True)
    await rig.grant(f"{own}retry", "READ", prefix=True)
    await rig.grant(f"{own}parked", "READ", "ALTER")
    await rig.grant(f"{own}audit", "READ")
    app, tries = App(rig.group), []

    @app.consumer(rig.topic, policy=Policy(Rule(Exception, RetryLater(1, 0.1), DeadLetter())))
    async def handle(order: dict):
        tries.append(order)
        if not order:
            raise ValueError("no price")

    async with app.running(rig.server.sasl_url, options=rig.server.sasl_options) as runtime:
        await asyncio.wait_for(runtime.until_idle(), DEADLINE)
        assert tries == [{}, {}]
        box = runtime.broker.letter_box(app.consumers[0].subscription)
        await box.free_holds(list((await box.parking()).blocked))
        await asyncio.wait_for(runtime.until_idle(), DEADLINE)
    assert tries == [{}, {}, {"second": 1}]
    await answer(rig.admin.create_partitions([NewPartitions(rig.topic, 2)]))
    await until(lambda: len(rig.admin.list_topics(timeout=DEADLINE).topics[rig.topic].partitions) == 2)
    assert not (await (await rig.user()).apply([app.consumers[0].subscription])).faults
    findings = await (await rig.user()).check([consumer.subscription for consumer in app.consumers])
    assert (findings.faults, findings.notes) == ([], [])

    source = (
        f"from redrive import App\napp = App({rig.group!r})\n@app.consumer({rig.topic!r})\ndef f(order: dict): ...\n"
    )
    (tmp_path / "shop.py").write_text(source)
    await rig.revoke_all()
    await rig.grant(own, "READ", prefix=True)
    letters = (await redrive(rig, tmp_path, "dlq", "list", "shop:app", "--json")).splitlines()
    assert len(letters) == 2
    await rig.grant(rig.group, "DESCRIBE", kind=ResourceType.GROUP)
    await rig.grant(f"{own}retry", "WRITE")
    await rig.grant(f"{own}audit", "WRITE")
    await redrive(rig, tmp_path, "dlq", "discard", "shop:app", json.loads(letters[0])["id"], "--yes")
    # A member that has just closed can linger in its group, and a trial would then wait for it.
    assert "Replayed 1 " in await redrive(rig, tmp_path, "dlq", "replay", "shop:app", "--all", "--yes", "--trial", "0")


@pytest.mark.parametrize("own_rights", [["WRITE", "DESCRIBE_CONFIGS"], ["WRITE", "DESCRIBE_CONFIGS", "CREATE"]])
async def test_a_consumer_that_does_not_park_needs_no_rights_for_parking(rig, own_rights):
    await rig.fill(await rig.prepare(order="none"), 1)
    await rig.grant(rig.topic, "READ", "DESCRIBE_CONFIGS")
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    await rig.grant(rig.name(""), *own_rights, prefix=True)
    await rig.grant(rig.name("retry"), "READ", prefix=True)
    broker = await rig.user()
    findings = await broker.apply([rig.subscription(park_for=0)])
    assert (findings.faults, findings.notes) == ([], [])
    tap = await rig.tap(broker, park_for=0)
    assert len(await tap.drain()) == 1 and not tap.lots and not rig.health.not_ready()
    if "CREATE" not in own_rights:
        faults = (await broker.apply([rig.subscription()])).faults
        assert faults and all("Grant it Create" in fault and "park_for=0" in fault for fault in faults)


async def test_a_consumer_with_no_order_needs_no_rights_on_a_parked_topic(rig):
    await rig.fill(await rig.prepare(order="none"), 1)
    await rig.grant(rig.topic, "READ")
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    await rig.grant(rig.name("retry"), "READ", prefix=True)
    for kind in ("invalid", "error"):
        await rig.grant(rig.name(kind), "WRITE")
    broker = await rig.user()
    tap = await rig.tap(broker, order="none")
    assert len(await tap.drain()) == 1 and not tap.lots and not rig.health.not_ready()
    assert [lot async for lot in broker.transport.read_lots(rig.subscription(order="none"))] == []


@pytest.mark.parametrize("is_parked", [False, True], ids=["only a fence", "a parked message"])
async def test_a_user_who_may_only_read_the_parked_topic_is_warned_only_of_messages(rig, is_parked):
    await rig.fill(await rig.prepare(), 1)
    await rig.produce(rig.name("parked"), key=FENCE_KEY, headers=Epoch(b"topic", 1).headers())
    if is_parked:
        await rig.produce(rig.name("parked"), b"value", key=b"key")
    await rig.grant(rig.topic, "READ", prefix=True)
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    for kind in ("invalid", "error"):
        await rig.grant(rig.name(kind), "WRITE")
    tap = await rig.tap(await rig.user(), park_for=0)
    assert len(await tap.take(1)) == 1 and not tap.lots
    assert ("stay parked" in rig.notes()) == is_parked


async def test_a_partition_with_parked_messages_waits_until_they_may_be_read(rig):
    await rig.fill(await rig.prepare(), 1)
    await rig.produce(rig.name("parked"), b"value", key=b"key")
    await rig.grant(rig.topic, "READ")
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    await rig.grant(rig.name(""), "WRITE", prefix=True)
    await rig.grant(rig.name("retry"), "READ")
    tap = await rig.tap(await rig.user())
    await until(lambda: any(".parked'. Grant it Read" in text for text in rig.health.not_ready()))
    assert not tap.lots
    await rig.grant(rig.name("parked"), "READ")
    await tap.take(1)
    assert tap.lots[0].keys() == [b"key"]


async def test_a_running_app_holds_a_failed_message_until_it_may_write_its_dead_letter(rig):
    await rig.fill(await rig.prepare(), 1)
    await rig.grant(rig.topic, "READ", "DESCRIBE_CONFIGS", prefix=True)
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    app = App(rig.group)

    @app.consumer(rig.topic, policy=Policy(Rule(Exception, DeadLetter())))
    async def handle(number: int):
        raise ValueError("no price")

    async with app.running(rig.server.sasl_url, options=rig.server.sasl_options) as runtime:
        await until(lambda: rig.name("error") in " ".join(runtime.problems()))
        await rig.grant(rig.name(""), "WRITE", prefix=True)
        await asyncio.wait_for(runtime.until_idle(), DEADLINE)
    assert [record.value() for record in await rig.read(rig.name("error"), 1)] == [b"0"]


@pytest.mark.parametrize("options", [{}, {"enable.idempotence": True}], ids=["default", "idempotence given"])
async def test_dead_lettering_starts_once_a_late_write_acl_is_granted(rig, options, caplog):
    await rig.fill(await rig.prepare(), 1)
    await rig.grant(rig.topic, "READ", "DESCRIBE_CONFIGS", prefix=True)
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    broker = await rig.user(options)
    notes = (await broker.check([rig.subscription()])).notes
    assert ["Grant it Write" in note for note in notes] == [True] * 5
    tap = await rig.tap(broker)
    [delivery] = await tap.take(1)
    for _ in range(3):
        with pytest.raises(PublishRefused, match=r"\.error'\. Grant it Write"):
            await tap.feed.forward(delivery, "error", failure())
    await rig.grant(rig.name("error"), "WRITE")
    await until(lambda: succeeds(lambda: tap.feed.forward(delivery, "error", failure())))
    assert [record.value() for record in await rig.read(rig.name("error"), 1)] == [b"0"]
    assert not [record for record in caplog.records if record.name == "asyncio"]


async def test_publishing_goes_on_once_revoked_acls_are_granted_again(rig):
    await rig.create(rig.topic)
    await rig.grant(rig.topic, "WRITE")
    broker = await rig.user()
    await rig.fill(broker, 1)
    await rig.revoke_all()
    for _ in range(2):
        errors = await asyncio.gather(
            *(broker.publish(rig.topic, Record(b"")) for _ in range(20)), return_exceptions=True
        )
        assert all(isinstance(error, PublishError) and "grant" in str(error).lower() for error in errors), errors
    await rig.grant(rig.topic, "WRITE")
    await until(lambda: succeeds(lambda: rig.fill(broker, 1)))


async def test_each_missing_acl_is_named(rig):
    subscription = rig.subscription()
    broker = await rig.user()
    [fault] = (await broker.apply([subscription])).faults
    assert repr(rig.topic) in fault and "Grant it Create" in fault
    await rig.fill(await rig.prepare(), 1, rig.name("error"))
    assert "grant this user Describe" in (await broker.check([subscription])).faults[0]
    # Kafka answers alike for a hidden topic and a missing one, so neither may pass for an empty list.
    for hidden, ends in (("audit", ["invalid", "error"]), ("error", ["audit", "invalid"])):
        await rig.revoke_all()
        for end in ends:
            await rig.grant(rig.name(end), "DESCRIBE")
        with pytest.raises(ConfigError, match=rf"{hidden}'\. Grant it Read"):
            _ = [batch async for batch in broker.dead_letters(subscription)]

    await rig.grant(rig.topic, "DESCRIBE", prefix=True)
    notes = "\n".join((await broker.check([subscription])).notes)
    assert all(f"Grant it {what} there" in notes for what in ("Read", "Read and Write", "Write", "DescribeConfigs"))
    with pytest.raises(ConfigError, match="Grant it Read on that topic"):
        _ = [batch async for batch in broker.dead_letters(subscription)]
    with pytest.raises(ConfigError, match="Read on the group"):
        await (await rig.tap(broker)).take(1)


async def test_consuming_starts_once_a_late_read_acl_is_granted(rig):
    await rig.fill(await rig.prepare(), 1)
    await rig.grant(rig.topic, "DESCRIBE")
    await rig.grant(rig.name(""), "READ", "WRITE", prefix=True)
    await rig.grant(rig.group, "READ", kind=ResourceType.GROUP)
    tap = await rig.tap(await rig.user())
    await until(lambda: any("uthorization" in text and rig.topic in text for text in rig.health.not_ready()))
    await rig.grant(rig.topic, "READ")
    assert len(await tap.drain()) == 1
    await until(lambda: not rig.health.not_ready())


class Issuer:
    """Gives short-lived tokens for the administrator."""

    lifetime = 4

    def __init__(self):
        self.expiries = []
        self.options = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", "oauth_cb": self}

    def __call__(self, _config):
        self.expiries.append(expiry := time.time() + self.lifetime)
        parts = ({"alg": "none"}, {"sub": "ANONYMOUS", "exp": expiry})
        encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
        return ".".join(encoded) + ".", expiry


async def test_every_client_works_on_after_its_first_token_has_expired(rig):
    rig.url, issuer, loop = rig.server.sasl_url, Issuer(), asyncio.get_running_loop()

    def fetch(config):
        """Needs the event loop, so a client that is built on the loop never gets its first token."""
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(DEADLINE)
        return issuer(config)

    broker = await rig.broker(issuer.options | {"oauth_cb": fetch})
    await rig.fill(broker, 1)
    tap = await rig.tap(broker)
    assert len(await tap.drain()) == 1
    # By now there is an admin client, a producer, two members and a reader of commits. The last is seldom polled.
    last_expiry = max(issuer.expiries)
    await until(lambda: time.time() > last_expiry + 1)
    await rig.fill(broker, 1)
    [delivery] = await tap.take(1)
    await tap.feed.forward(delivery, "error", failure())
    tap.feed.settle([delivery])
    assert await tap.drain() == []
    assert not (await broker.check([rig.subscription()])).faults
    assert [letter.body async for batch in broker.dead_letters(rig.subscription()) for letter in batch] == [b"0"]


async def test_the_oauth_recipe_logs_in_with_its_providers_token(server, monkeypatch, capsys):
    issuer = Issuer()
    issuer.lifetime = 600
    with stubs.serving(stubs.http(200, {"access_token": issuer("")[0], "expires_in": 500})) as port:
        monkeypatch.setenv("OAUTH_TOKEN_URL", f"http://127.0.0.1:{port}")
        for name, value in {"OAUTH_CLIENT_ID": "id", "OAUTH_CLIENT_SECRET": "secret", "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        app = load_recipe("kafka-oauth.md", SASL_SSL="SASL_PLAINTEXT")["app"]
        async with app.running(broker=server.sasl_url) as running:
            await app.publish("orders", {"id": "a"})
            await running.until_idle()
    assert "billed a" in capsys.readouterr().out


async def test_a_client_that_is_never_polled_renews_its_token(server):
    """Before confluent-kafka 2.13 it did not."""
    issuer = Issuer()
    options = Options(server.sasl_url, issuer.options)
    kinds = {AdminClient: options.admin(print), Producer: options.producer(), Consumer: options.reader("group")}
    clients = await asyncio.gather(*(options.connect(kind, settings) for kind, settings in kinds.items()))
    last_expiry = max(issuer.expiries)
    await until(lambda: time.time() > last_expiry + 1)
    for client in clients:
        assert (await asyncio.to_thread(client.list_topics, timeout=DEADLINE)).brokers


async def test_a_token_callback_that_raises_is_named_and_counts_as_an_outage(server):
    def no_token(_config):
        raise ConnectionError("the issuer is down")

    options = Options(server.sasl_url, Issuer().options | {"oauth_cb": no_token})
    clients = [options.connect(Producer, options.producer()), options.connect(Consumer, options.reader("group"))]
    for error in await asyncio.gather(*clients, return_exceptions=True):
        assert isinstance(error, BrokerUnreachable) and "ConnectionError: the issuer is down" in str(error)
