import logging
from pathlib import Path

import pytest

from redrive import ConfigError, ServiceOptions
from redrive_services.missions import service
from redrive_services.missions.properties_file import read_properties
from redrive_services.missions.settings import Cache, Incoming, MapBox, read_settings

LEAST = {"MAPBOX_TOKEN": "pk.a", "QUARKUS_INFINISPAN_CLIENT_SERVER_LIST": "cache"}


def read(store=None, **variables):
    return read_settings(read_properties(LEAST | variables), ServiceOptions(store=store))


def write(data):
    Path("config").mkdir(exist_ok=True)
    Path("config/application.properties").write_bytes(data)


def test_the_defaults_are_the_originals():
    settings = read()
    assert (settings.broker, settings.offset_reset, settings.http[1]) == ("kafka://localhost:9092", "latest", 8080)
    assert settings.mapbox == MapBox("https://api.mapbox.com", "pk.a", 300)
    assert settings.store == Cache(["http://cache:11222"], "", "", "mission", lazy=False)
    assert (settings.updates.topic, settings.events_topic) == ("responder-location-update", "mission-event")
    assert "pk.a" not in repr(settings)


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_file_is_read_and_the_environment_beats_it(encoding, ending):
    lines = [
        "kafka.bootstrap.servers = ${BROKERS},${OTHER:b:2}",
        "",
        "mapbox.token=pk.file",
        "mp.messaging.incoming.mission-command.topic=commands ",
        "mp.messaging.incoming.mission-command.auto.offset.reset=EARLIEST",
        "mp.messaging.connector.smallrye-kafka.failure-strategy=fail",
        "%prod.mp.messaging.incoming.mission-command.group.id=live",
        "mp.messaging.incoming.mission-command.group.id=plain",
        "%dev.quarkus.http.port=1",
        "mp.messaging.outgoing.mission-event.cloud-events-source=here",
        "mission-source.rebalancer.consumer.resume.delay=1500",
    ]
    write(ending.join(lines).encode(encoding))
    settings = read(BROKERS="a:1")
    assert (settings.broker, settings.offset_reset, settings.http[1]) == ("kafka://a:1,b:2", "earliest", 8080)
    assert settings.commands == Incoming("mission-command", "commands", "live", "fail", None)
    assert (settings.mapbox.token, settings.events_source, settings.delay) == ("pk.a", "here", 1.5)


def test_a_reference_may_name_the_settings_own_variable_or_another_reference():
    lines = [
        "kafka.bootstrap.servers=${KAFKA_BOOTSTRAP_SERVERS:broker:9092}",
        "mp.messaging.incoming.mission-command.group.id=${group}",
        "group=${SITE:${REGION:north}}-missions",
        "quarkus.jaeger.endpoint=${NOT_SET_AND_NOT_NEEDED}",
    ]
    write("\n".join(lines).encode())
    assert (read().broker, read().commands.group) == ("kafka://broker:9092", "north-missions")
    settings = read(KAFKA_BOOTSTRAP_SERVERS="other:1", REGION="south")
    assert (settings.broker, settings.commands.group) == ("kafka://other:1", "south-missions")


def test_kafkas_security_is_translated_and_the_connectors_wiring_is_let_through():
    write(
        rb"""
        kafka.security.protocol=SASL_SSL
        mp.messaging.connector.smallrye-kafka.sasl.mechanism=SCRAM-SHA-512
        kafka.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
            username="me" password="a b=;${SECRET}";
        kafka.ssl.truststore.location=ca.pem
        kafka.ssl.truststore.type=PEM
        mp.messaging.incoming.mission-command.connector=smallrye-kafka
        mp.messaging.incoming.mission-command.value.deserializer=StringDeserializer
        mp.messaging.incoming.mission-command.request.timeout.ms=30000
        mp.messaging.outgoing.mission-event.acks=1
        quarkus.infinispan-client.sasl-mechanism=DIGEST-MD5
        %dev.quarkus.http.cors=true
        """
    )
    assert read("sqlite:///missions.db", SECRET="c").kafka_security == {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "me",
        "sasl.password": "a b=;c",
        "ssl.ca.location": "ca.pem",
    }


def test_the_channels_offset_reset_beats_the_connectors():
    variables = {"MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_AUTO_OFFSET_RESET": "earliest"}
    for channel in "MISSION_COMMAND", "RESPONDER_LOCATION_UPDATE":
        assert read(**variables).offset_reset == "earliest"
        variables[f"MP_MESSAGING_INCOMING_{channel}_AUTO_OFFSET_RESET"] = "latest"
    assert read(**variables).offset_reset == "latest"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"MAPBOX_TOKEN": "SECRET"}, "starts with pk."),
        ({"MAPBOX_TOKEN": ""}, "MAPBOX_OFFLINE"),
        ({"MAPBOX_URL": "https://host/?access_token=SECRET"}, "mapbox.url"),
        ({"QUARKUS_INFINISPAN_CLIENT_SERVER_LIST": ""}, "no store"),
        ({"store": "infinispan://user:SECRET@host:port"}, "address is not valid"),
        ({"store": "redis://user:SECRET@host"}, "infinispan://"),
        ({"MP_MESSAGING_INCOMING_MISSION_COMMAND_FAILURE_STRATEGY": "retry"}, "dead-letter-queue"),
        ({"MISSION_SOURCE_REBALANCER_CONSUMER_RESUME_DELAY": "10s"}, "must be a number"),
        ({"KAFKA_SSL_TRUSTSTORE_LOCATION": "ca.jks"}, "must be a PEM file"),
        ({"KAFKA_SSL_KEYSTORE_PASSWORD": "SECRET"}, "cannot honour KAFKA_SSL_KEYSTORE_PASSWORD"),
        ({"KAFKA_SASL_JAAS_CONFIG": 'a.OAuthBearerLoginModule required secret="SECRET";'}, "PlainLoginModule"),
        ({"KAFKA_SASL_JAAS_CONFIG": 'a.PlainLoginModule required username="a" password="SECRET;'}, "PlainLoginModule"),
        ({"MP_MESSAGING_OUTGOING_MISSION_EVENT_SECURITY_PROTOCOL": "SSL"}, "cannot honour MP_MESSAGING_OUTGOING"),
        ({"_PROD_QUARKUS_INFINISPAN_CLIENT_TRUST_STORE": "ca.jks"}, "cannot honour QUARKUS_INFINISPAN"),
        ({"JAVA_OPTIONS": "-Dquarkus.http.auth.basic=true"}, "cannot honour quarkus.http.auth.basic"),
    ],
)
def test_fault_10_a_bad_token_or_other_setting_stops_the_start(variables, words):
    with pytest.raises(ConfigError, match=words) as caught:
        read(**variables).store_to_run_on()
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("a=1".encode("utf-16"), "UTF-8"),
        (b"mapbox.url=${GONE}", "GONE"),
        (b"mapbox.url=${a}\na=${mapbox.url}", "itself"),
    ],
)
def test_a_bad_file_stops_the_start(data, words):
    write(data)
    with pytest.raises(ConfigError, match=words):
        read()


@pytest.mark.parametrize(("given", "expected"), [(logging.INFO, logging.WARNING), (logging.DEBUG, logging.DEBUG)])
async def test_the_log_level_applies_unless_the_command_line_set_one(start, caplog, given, expected):
    caplog.set_level(given)
    await start(QUARKUS_LOG_LEVEL="WARN")
    assert logging.root.level == expected


def test_the_operators_commands_need_no_token_or_store():
    assert len(service(ServiceOptions()).app.consumers) == 2
