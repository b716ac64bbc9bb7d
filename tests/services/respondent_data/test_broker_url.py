"""The original's settings for RabbitMQ, and above all those for TLS."""

import pytest

from redrive import ConfigError, ServiceOptions
from redrive_services.respondent_data.settings import read_settings
from tests.services.respondent_data.rig import Process
from tools.servers import RabbitMQ
from tools.servers.certificates import Certificates


def spring(**settings):
    return {f"SPRING_RABBITMQ_{name}": str(value) for name, value in settings.items()}


def url(override=None, **settings):
    return read_settings(spring(**settings), ServiceOptions(override)).broker


def test_tls_and_several_addresses_reach_the_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Certificates(tmp_path)
    assert url(SSL_ENABLED=True, ADDRESSES="a:1,b:2") == "amqps://guest:guest@a:1,b:2/%2F"
    assert (
        url("amqps://a/?heartbeat=5", HOST="b", SSL_TRUST_STORE="file:ca.pem")
        == "amqps://a/?heartbeat=5&ca_file=ca.pem"
    )
    assert url(SSL_ENABLED=False, SSL_TRUSTSTORE="ca.pem").startswith("amqp://")
    options = {"JAVA_TOOL_OPTIONS": "-Xmx1g -Dspring.rabbitmq.ssl.enabled=true"}
    assert read_settings(options, ServiceOptions()).broker.startswith("amqps://")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"override": "amqp://a", "SSL_ENABLED": True}, "does not begin with amqps://"),
        ({"SSL_TRUSTSTORE": "a.pem"}, "TLS is off"),
        ({"SSL_TRUSTSTORE": "none.pem"}, "Cannot read none.pem"),
        ({"SSL_KEYSTORE": "a.p12"}, "must name a PEM file"),
        (
            {"SSL_ENABLED": True, "SSL_KEYSTOREPASSWORD": "hunter2"},
            "cannot honour .*KEYSTOREPASSWORD",
        ),
        ({"SSL_ALGORITHM": "TLSv1.3"}, "must be one of"),
        ({"SSL_VERIFYHOSTNAME": False}, "cannot be turned off"),
        ({"SSL_VALIDATE_SERVER_CERTIFICATE": False}, "cannot be turned off"),
        ({"ADDRESSES": "amqps://u:hunter2@a"}, "whole URL in REDRIVE_BROKER"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.pem").write_text("-----BEGIN CERTIFICATE-----")
    (tmp_path / "a.p12").write_bytes(b"0\x82")
    with pytest.raises(ConfigError, match=complaint) as raised:
        url(**settings)
    assert "hunter2" not in str(raised.value)


@pytest.mark.soak
async def test_it_signs_in_over_tls_and_only_to_a_server_that_it_trusts(tmp_path):
    with RabbitMQ(client_certificates=True) as server:
        certificates, key_store = server.certificates, tmp_path / "key store.pem"
        key_store.write_bytes(certificates.client_cert.read_bytes() + certificates.client_key.read_bytes())
        good = {"HOST": "127.0.0.1", "PORT": server.tls_url.rstrip("/").rpartition(":")[2], "SSL_ENABLED": True}
        good |= {"USERNAME": server.username, "PASSWORD": server.password}
        good |= {"SSL_TRUSTSTORE": certificates.ca, "SSL_KEYSTORE": key_store}

        def started(name, **changes):
            process = Process("", f"sqlite:///{tmp_path}/store.db", tmp_path / name, **spring(**good | changes))
            process.start()
            return process

        for name, change in (("untrusted", {"SSL_TRUSTSTORE": ""}), ("misnamed", {"HOST": "localhost"})):
            process = started(name, **change)
            try:
                assert process.wait() and "has a certificate that is not trusted" in process.log.read_text()
            finally:
                process.kill()
        process = started("trusted")
        try:
            await process.answers("/health/ready")
            listed = server.ctl("list_connections", "--no-table-headers", "ssl")
            assert set(listed.split()) == {"true"}
        finally:
            process.kill()
