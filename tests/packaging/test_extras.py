"""Each extra, alone in a clean environment: its absence is explained, and the command that is named mends it."""

import re
import shlex

import pytest

from tests.packaging.installs import PROJECT, fetch, free_port, python_of
from tests.packaging.stack import unique
from tools.servers.process import output_of

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900), pytest.mark.xdist_group("packaging")]

# Each ends with status 0 only with its extra.
USES = {
    "kafka": "redrive publish $TOPIC --broker $KAFKA_URL",
    "rabbitmq": "redrive run billing:app --until-idle --broker $RABBITMQ_URL",
    "settings": """python -c 'from redrive import *
open("'$HOME'/a.properties", "w").write("hystrix.command.a.execution.isolation.thread.timeoutInMilliseconds=7000")
with LiveSettings("'$HOME'/a.properties", guard := Guard("a")): assert guard.snapshot().settings.timeout == 7'""",
    "metrics": "redrive run billing:app --until-idle --http 0",
    "avro": """python -c 'from redrive.codecs import Avro; assert Avro({"type": "int"}).encode(1)[0] == b"\\2"'""",
    "protobuf": "python -c 'from redrive.codecs import Protobuf'",
    "jsonschema": """python -c 'from redrive.codecs import JsonSchema; assert JsonSchema({}).encode(1)[0] == b"1"'""",
    "reload": "timeout --preserve-status 10 redrive run billing:app --reload",
    "postgres": """python -c 'import asyncio, os; from redrive.outbox import Outbox
async def main():
    async with Outbox(os.environ["POSTGRES_URL"]) as outbox: await outbox.snapshot()
asyncio.run(main())'""",
    "services": "redrive run officer-delta --until-idle --http 0",
}
TRACED = """
import asyncio, opentelemetry.trace as trace
from billing import app

class Provider(trace.TracerProvider):
    def get_tracer(self, *arguments, **options):
        print("traced")
        return trace.NoOpTracer()

async def main():
    async with app.running() as running:
        await app.publish("orders", {"id": "a", "pence": 1})
        await running.until_idle()

trace.set_tracer_provider(Provider())
asyncio.run(main())
"""


@pytest.fixture
def variables(install):
    return {"REDRIVE_BROKER": f"sqlite:///{install.scratch}/redrive.db", "API_URL": f"http://127.0.0.1:{free_port()}"}


def do_as_told(refused, extra):
    assert refused.returncode and f"redrive's {extra!r} extra" in refused.stderr, refused.stderr
    output_of(shlex.split(re.search(r"run `(.*)`", refused.stderr)[1]))


def test_every_extra_is_tried_here():
    assert set(PROJECT["optional-dependencies"]) == {*USES, "http", "otel", "otlp", "firestore"}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_names_a_command_that_makes_its_feature_work(install, wheel, extra, variables, request):
    variables["TOPIC"] = unique()
    match extra:
        case "kafka":
            variables["KAFKA_URL"] = request.getfixturevalue("kafka_url")
        case "rabbitmq":
            variables["RABBITMQ_URL"] = request.getfixturevalue("own_rabbitmq").url
        case "postgres":
            variables["POSTGRES_URL"] = request.getfixturevalue("postgres_database")
    refused = install.create("3.13").add(wheel).attempt("sh", "-c", USES[extra], input="{}", **variables)
    assert "Traceback" not in refused.stderr or USES[extra].startswith("python")
    do_as_told(refused, extra)
    install.run("sh", "-c", USES[extra], input="{}", **variables)


def test_so_does_the_console(install, wheel, variables):
    console = ["redrive", "console", "billing:app"]
    do_as_told(install.create("3.13").add(wheel).attempt(*console, **variables), "http")
    with install.running(*console, **variables) as started:
        assert fetch(started.says(r"http://127\.0\.0\.1:\d+/")[0])


def test_so_do_a_services_commands(install, wheel, variables):
    command = ["redrive", "respondent-data", "send-case"]
    do_as_told(install.create("3.13").add(wheel).attempt(*command, **variables), "services")
    install.run(*command, **variables)


def test_where_pip_installed_redrive_the_command_is_pips(install, wheel):
    output_of([python_of("3.11"), "-m", "venv", install.venv])
    output_of([install.python, "-m", "pip", "install", wheel])
    refused = install.attempt("sh", "-c", USES["avro"])
    assert f"{install.python} -m pip install" in refused.stderr
    do_as_told(refused, "avro")
    install.run("sh", "-c", USES["avro"])


def test_metrics_are_served_without_a_web_framework(install, wheel, variables):
    install.create("3.13").add(f"{wheel}[metrics]")
    assert install.attempt("python", "-c", "import litestar").returncode
    with install.running("redrive", "run", "billing:app", "--workers", "2", "--http", "0", **variables) as app:
        url = app.says(r"http://127\.0\.0\.1:\d+")[0]
        app.until(lambda: "redrive_lag_messages{" in (fetch(f"{url}/metrics") or ""))
        app.stop()


@pytest.mark.parametrize("resolution", ["highest", "lowest-direct"])
def test_otel_is_enough_to_trace(install, wheel, variables, resolution):
    install.create("3.13").add(wheel).add(f"--resolution={resolution}", *PROJECT["optional-dependencies"]["otel"])
    assert "traced" in install.run("python", "-c", TRACED, **variables)


@pytest.mark.parametrize(
    ("extra", "module"), [("otlp", "officer_delta.otlp"), ("firestore", "respondent_data.stores.firestore")]
)
def test_a_services_own_extra_is_enough_to_load_its_client(install, wheel, extra, module):
    load = ["python", "-c", f"import redrive_services.{module}"]
    assert install.create("3.13").add(f"{wheel}[services]").attempt(*load).returncode
    install.add(f"{wheel}[services,{extra}]").run(*load)
