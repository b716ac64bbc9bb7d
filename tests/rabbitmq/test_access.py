"""URLs, credentials and TLS. A mistake gives one message, which names the cause and no secret."""

import socket

import pytest

from redrive import BrokerUnreachable, ConfigError
from redrive.brokers.rabbitmq.settings import Settings
from redrive.brokers.rabbitmq.wire.parameters import Parameters
from tests.rabbitmq.support import Other, until

own_server = pytest.mark.xdist_group("own-rabbitmq")


async def refusal(url, kind=ConfigError, **options):
    with pytest.raises(kind) as raised:
        async with Other(url).broker(**options):
            pass
    return str(raised.value)


def login(url, **options):
    settings = Settings(url, options)
    credentials = Parameters(settings, settings.hosts[0], "").credentials
    return credentials.username, credentials.password


def test_a_url_has_hosts_a_virtual_host_and_options():
    settings = Settings("amqps://u:p@a.example, [::1]:1,b:2/my%2Fhost?Heartbeat=5&confirm=false", {"prefetch": "7"})
    assert settings.hosts == [("a.example", 5671), ("::1", 1), ("b", 2)]
    assert settings.virtual_host == "my/host"
    assert (settings.options.heartbeat, settings.options.confirm, settings.options.prefetch) == (5, False, 7)


@pytest.mark.parametrize("password", ["p@ss", "p/s?s", "p:s#s", "p%40ss"])
def test_a_password_may_have_awkward_characters(password):
    assert login(f"amqp://u:{password}@localhost/") == ("u", password.replace("%40", "@"))


def test_credentials_come_from_the_environment_or_a_file_as_people_save_it(monkeypatch, tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbffrom file\r\n\r\n")
    monkeypatch.setenv("REDRIVE_RABBITMQ_USERNAME", "u")
    monkeypatch.setenv("REDRIVE_RABBITMQ_PASSWORD_FILE", str(tmp_path / "secret"))
    assert login("amqp://localhost") == ("u", "from file")
    monkeypatch.setenv("REDRIVE_RABBITMQ_PASSWORD", "p")
    assert login("amqp://localhost") == ("u", "p")
    assert login("amqp://v@localhost", password_file=tmp_path / "secret") == ("v", "from file")
    with pytest.raises(ConfigError, match=r"password file .*No such file"):
        login("amqp://localhost", password_file=tmp_path / "none")


def test_guest_is_implied_on_loopback_only():
    assert login("amqp://127.0.0.1") == ("guest", "guest")
    with pytest.raises(ConfigError, match="No RabbitMQ user name"):
        login("amqp://127.0.0.1,rabbit.example")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("amqp://user:hunter2/vhost", "malformed host"),
        ("amqp://u:hunter2@host:99999", "malformed host"),
        ("amqp://u:hunter2@host/team@prod", "as %40"),
        ("amqps://u:hunter2@host?ca_file=/home/me@corp/ca.pem", "as %40"),
        ("amqp://host?password=hunter2&username=me@corp", "as %40"),
        ("amqp://u:hunter2@host?prefech=1", "no option 'prefech'"),
        ("amqp://u:hunter2@host?prefetch=0", "prefetch"),
        ("amqp://u:hunter2@host?ca_file=ca.pem", "Use amqps://"),
    ],
)
def test_a_bad_url_or_option_is_explained(url, words):
    with pytest.raises(ConfigError, match=words) as raised:
        Settings(url, {})
    assert "hunter2" not in str(raised.value)


async def test_wrong_credentials_and_a_missing_virtual_host_are_named_once(rabbitmq_url, caplog):
    text = await refusal(f"amqp://nobody:hunter2@{rabbitmq_url.rpartition('@')[2]}")
    assert "refused the user name or password" in text
    assert "hunter2" not in text
    assert "has no virtual host 'absent'" in await refusal(f"{rabbitmq_url.rstrip('/')}/absent")
    assert not caplog.records


async def test_a_dead_host_is_passed_over_or_named(rabbitmq_url):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"{dead}: Connection refused" in await refusal(f"amqp://{dead}", BrokerUnreachable)
        for _ in range(5):
            async with Other(rabbitmq_url.replace("@", f"@{dead},")).broker():
                pass


@own_server
async def test_tls_verifies_the_server_and_presents_our_certificate(own, own_server):
    files, url = own_server.certificates, own_server.tls_url
    client = {"cert_file": files.client_cert, "key_file": files.client_key}
    assert "not trusted" in await refusal(url, **client)
    assert "Hostname mismatch" in await refusal(url.replace("127.0.0.1", "localhost"), ca_file=files.ca, **client)
    assert "wants a client certificate" in await refusal(url, ca_file=files.ca)
    assert "Could not load ca_file" in await refusal(url, ca_file=files.client_key)
    assert "does not speak TLS" in await refusal(own.url.replace("amqp:", "amqps:"), ca_file=files.ca)
    assert "amqps://" in await refusal(url.replace("amqps:", "amqp:"), BrokerUnreachable)
    app = own.app()
    async with app.running(url, options={"ca_file": files.ca, **client}):
        await app.publish(own.name, b"x" * 90_000)
        await until(lambda: app.seen)
    assert app.seen[0].body == b"x" * 90_000


@own_server
async def test_with_no_user_name_the_certificate_logs_in(own, own_server):
    files = own_server.certificates
    url = f"amqps://{own_server.tls_url.rpartition('@')[2]}"
    async with Other(url).broker(ca_file=files.ca, cert_file=files.client_cert, key_file=files.client_key) as broker:
        assert not (await broker.apply([own.app().subscription])).faults
