"""Runs the services of compose.yaml without Docker: their own commands, environments and health checks.

Only addresses and names differ. The servers are the tests', each service listens on loopback, and topics are unique.
"""

import json
import re
import uuid
from contextlib import contextmanager

from tests.packaging.installs import ROOT, fetch, free_port
from tools.servers.install import from_conda_forge
from tools.servers.process import output_of

COMMAND = {"incidentId": "flood-1", "responderId": "boat-7"} | {
    f"{place}{axis}": 34.2 for place in ("responderStart", "incident", "destination") for axis in ("Lat", "Long")
}


class Stack:
    def __init__(self, install, kafka_url, rabbitmq, postgres_url):
        self._install, self._api_port, self._users_port = install, free_port(), free_port()
        compose = from_conda_forge("docker-compose", "5") / "bin" / "docker-compose"
        given = {
            "REDRIVE_PASSWORD": rabbitmq.password,
            "USER_ROUTE": f"http://127.0.0.1:{self._users_port}",
            "API_URL": f"http://127.0.0.1:{self._api_port}",
        }
        self._config = output_of([compose, "config", "--format", "json"], cwd=ROOT, env=given)
        for theirs, ours in {
            "kafka://kafka:19092": kafka_url,
            "amqp://rabbitmq:5672": f"amqp://127.0.0.1:{rabbitmq.port}",
            "postgresql://redrive@postgres:5432/redrive": postgres_url,
        }.items():
            self._config = self._config.replace(theirs, ours)

    def exercise(self):
        """Gives each service one piece of real work."""
        self._advertisements()
        self._respondent_data()
        self._missions()
        self._officer_delta()

    @contextmanager
    def _up(self, name, **names):
        address = f"127.0.0.1:{free_port()}"
        service = json.loads(re.sub(r"(0\.0\.0\.0|127\.0\.0\.1):8080", address, self._config))["services"][name]
        variables = service["environment"] | names
        assert address in service["command"]
        assert not re.search(r"://(?!([\w:]+@)?127\.0\.0\.1:)", f"{service['command']}{variables}"), "Not on loopback"

        def execute(*command, **settings):
            return self._install.run("redrive", name, *command, **settings, **variables)

        with self._install.running("redrive", *service["command"], **variables) as started:
            started.until(lambda: fetch(f"http://{address}/health/ready"))
            self._install.run(*service["healthcheck"]["test"][1:])
            yield started, f"http://{address}", execute
            started.stop()
        assert self._install.attempt(*service["healthcheck"]["test"][1:]).returncode == 1

    def _advertisements(self):
        user = self._install.work / "api/v1.0/users/42"
        user.parent.mkdir(parents=True)
        user.write_text('{"premiumUser": true}')
        serve = ["python", "-m", "http.server", "--bind", "127.0.0.1", str(self._users_port)]
        with self._install.running(*serve) as users, self._up("advertisements") as (_, url, _):
            users.says("Serving")
            assert fetch(f"{url}/api/v1/ads", b'{"title": "Bicycle"}')
            assert "Bicycle" in fetch(f"{url}/api/v1/ads")

    def _respondent_data(self):
        with self._up("respondent-data") as (started, url, execute):
            execute("send-case", "--uprn", "123456")
            assert "Exampleton" in started.until(lambda: fetch(f"{url}/cases/uprn/123456"))
            assert json.loads(fetch(f"{url}/fulfilments?caseType=HH"))  # From a data file in the package.

    def _missions(self):
        channels = ["INCOMING_MISSION_COMMAND", "INCOMING_RESPONDER_LOCATION_UPDATE", "OUTGOING_MISSION_EVENT"]
        names = {f"MP_MESSAGING_{channel}_TOPIC": unique() for channel in channels}
        names["MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_GROUP_ID"] = unique()
        with self._up("missions", **names) as (started, url, execute):
            execute("send-command", input=json.dumps(COMMAND))
            assert "CREATED" in started.until(lambda: fetch(f"{url}/api/missions/responders/boat-7"))

    def _officer_delta(self):
        page = (ROOT / "docs/services/officer-delta.md").read_text()
        (self._install.work / "delta.json").write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
        with (
            self._install.running("redrive", "officer-delta", "stub-api", "--port", str(self._api_port)) as api,
            self._up("officer-delta", KAFKA_TOPICS_LIST=unique(), KAFKA_GROUP_NAME=unique()) as (_, _, execute),
        ):
            execute("send", "delta.json")
            api.says("corporate-secretary")


def unique():
    return f"packaging-{uuid.uuid4().hex[:12]}"
