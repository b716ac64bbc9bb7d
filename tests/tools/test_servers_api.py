"""Each server really does restart, and really does demand what its options say."""

import ssl
from contextlib import closing

import asyncpg
import pika
import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from tools.servers import Kafka, Postgres, RabbitMQ, RabbitMQCluster, ServerError


def connect(url, context=None):
    parameters = pika.URLParameters(url)
    parameters.ssl_options = context and pika.SSLOptions(context, "127.0.0.1")
    return closing(pika.BlockingConnection(parameters))


def store(url, body):
    with connect(url) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("kept", durable=True, arguments={"x-queue-type": "quorum"})
        channel.basic_publish("", "kept", body)


def fetch(url, context=None):
    with connect(url, context) as connection:
        return next(connection.channel().consume("kept", inactivity_timeout=60))[2]


async def test_a_fresh_database_is_empty(postgres_database, postgres_url):
    connection = await asyncpg.connect(postgres_database)
    assert postgres_database != postgres_url
    assert await connection.fetchval("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == 0
    await connection.close()


@pytest.mark.parametrize("end", [Postgres.stop, Postgres.kill])
async def test_postgres_keeps_its_port_and_data(end):
    with Postgres() as server:
        connection = await asyncpg.connect(server.url)
        await connection.execute("CREATE TABLE kept AS SELECT 7 AS number")
        end(server)
        connection.terminate()
        with pytest.raises(ConnectionRefusedError):
            await asyncpg.connect(server.url)
        server.start()
        assert ("automatic recovery" in server.log.read_text()) == (end is Postgres.kill)
        connection = await asyncpg.connect(server.url)
        assert await connection.fetchval("SELECT number FROM kept") == 7
        await connection.close()
    assert not server.folder.exists()


@pytest.mark.soak
def test_kafka_takes_properties_checks_passwords_and_restarts():
    with Kafka({"num.partitions": 3}, sasl_ssl=True) as server:

        def admin(password):
            return AdminClient(
                {
                    "bootstrap.servers": server.sasl_ssl_url.removeprefix("kafka://"),
                    "security.protocol": "SASL_SSL",
                    "ssl.ca.location": str(server.certificates.ca),
                    "sasl.mechanism": "PLAIN",
                    "sasl.username": server.username,
                    "sasl.password": password,
                }
            )

        client = admin(server.password)
        client.create_topics([NewTopic("kept", -1)])["kept"].result(60)
        with pytest.raises(KafkaException):
            admin("wrong").list_topics(timeout=2)
        for end in (server.stop, server.kill):
            end()
            server.start()
            assert len(admin(server.password).list_topics(timeout=60).topics["kept"].partitions) == 3


@pytest.mark.soak
def test_a_server_that_cannot_start_says_why_and_leaves_nothing():
    server = RabbitMQ(["no_such_setting = 1"])
    with pytest.raises(ServerError, match="no_such_setting"), server:
        pass
    assert not server.folder.exists()


@pytest.mark.soak
def test_rabbitmq_takes_commands_demands_certificates_and_restarts():
    with RabbitMQ(tls=True, client_certificates=True) as server:
        server.ctl("add_vhost", "extra")
        assert "extra" in server.ctl("list_vhosts")
        with pytest.raises(ServerError, match="already exists"):
            server.ctl("add_user", server.username, "again")
        store(server.url, b"one")
        context = ssl.create_default_context(cafile=server.certificates.ca)
        with pytest.raises((pika.exceptions.AMQPConnectionError, ssl.SSLError)):
            fetch(server.tls_url, context)
        context.load_cert_chain(server.certificates.client_cert, server.certificates.client_key)
        for end in (server.stop, server.kill):
            end()
            server.start()
            assert fetch(server.tls_url, context) == b"one"


@pytest.mark.soak
def test_a_cluster_serves_without_one_node_and_restarts():
    with RabbitMQCluster() as cluster:
        first, second, _ = cluster.nodes
        assert cluster.url.count("127.0.0.1:") == 3
        store(first.url, b"one")
        first.kill()
        assert fetch(second.url) == b"one"
        first.start()
        assert fetch(first.url) == b"one"
        cluster.stop()
        cluster.start()
        assert fetch(second.url) == b"one"
