"""The Dockerfile, the compose file and the manifests, as far as they can be checked without a container engine."""

import json
import os
import re
import shutil

import pytest
import yaml

from redrive import App, ServiceOptions
from redrive.cli.exits import TIME_TO_CLOSE
from redrive_services.respondent_data.settings import read_settings
from tests.packaging.installs import ROOT, UID, fetch, free_port, python_of
from tests.packaging.stack import unique
from tools.servers.process import output_of

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("packaging")]

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
COMPOSE = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
POD = yaml.safe_load((ROOT / "deploy/kubernetes.yaml").read_text())["spec"]["template"]["spec"]
(TASK,) = json.loads((ROOT / "deploy/ecs-task.json").read_text())["containerDefinitions"]


def instructions(word):
    return re.findall(rf"^{word} (?!--from)(.*)", DOCKERFILE, re.MULTILINE)


def test_the_image_is_not_roots_and_is_sent_only_what_it_copies():
    assert instructions("USER")[-1] == f"{UID}:{UID}"
    copied = {source for line in instructions("COPY") for source in line.split()[:-1]}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules and copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / source).exists() for source in copied)


@pytest.mark.parametrize("name", COMPOSE)
def test_a_container_is_published_on_loopback_checked_and_given_no_fixed_secret(name):
    service = COMPOSE[name]
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])
    assert service["healthcheck"]["test"][0] == "CMD"
    for variable, value in service["environment"].items():
        assert not re.search("PASS|TOKEN|KEY", variable) or value.startswith("${REDRIVE_PASSWORD:?")
    assert not re.search(r"://\w+:\w+@", str(service))


def test_each_platform_waits_for_the_longest_drain():
    longest = 2 * App("billing").grace + TIME_TO_CLOSE
    assert POD["terminationGracePeriodSeconds"] > longest and longest < TASK["stopTimeout"] <= 120
    patience = int(COMPOSE["respondent-data"]["stop_grace_period"].removesuffix("s"))
    assert patience > 2 * read_settings({}, ServiceOptions()).grace + TIME_TO_CLOSE


@pytest.mark.soak
def test_the_dockerfiles_install_runs_each_service_of_the_compose_file(install, stack, tmp_path):
    for *sources, target in map(str.split, instructions("COPY")):
        output_of(["cp", "-r", *(ROOT / source for source in sources), target], cwd=tmp_path)
    python = python_of(re.match(r"python:([\d.]+)", instructions("FROM")[0])[1])
    variables = dict(argument.split("=") for argument in instructions("ARG"))
    variables["PATH"] = f"{python.parent}{os.pathsep}{os.defpath}"
    build = instructions("RUN")[0].replace("/opt/redrive", str(install.venv))
    output_of(["sh", "-c", build], cwd=tmp_path, env=os.environ | variables)

    assert "demo" in install.run(*json.loads(instructions("ENTRYPOINT")[0]), *json.loads(instructions("CMD")[0]))
    stack.exercise()


@pytest.mark.soak
def test_the_manifests_fit_their_schemas(install):
    install.create("3.13").add("kubernetes-validate", "botocore")
    shutil.copytree(ROOT / "deploy", install.work, dirs_exist_ok=True)
    assert "passed" in install.run("kubernetes-validate", "--strict", "kubernetes.yaml")
    check = """import json, botocore.session, botocore.validate
operation = botocore.session.Session().get_service_model("ecs").operation_model("RegisterTaskDefinition")
botocore.validate.validate_parameters(json.load(open("ecs-task.json")), operation.input_shape)"""
    install.run("python", "-c", check)


@pytest.mark.soak
def test_the_manifests_command_answers_its_probes_and_drains(install, wheel, kafka_url):
    (container,) = POD["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"] if "value" in variable}
    assert TASK["command"] == container["args"]
    assert {variable["name"]: variable["value"] for variable in TASK["environment"]}.items() <= variables.items()

    install.create("3.13").add(f"{wheel}[kafka,metrics]")
    address, topic, source = f"127.0.0.1:{free_port()}", unique(), install.work / "billing.py"
    source.write_text(source.read_text().replace('"orders"', f'"{topic}"').replace('"billing"', f'"{topic}"'))
    variables |= {"REDRIVE_BROKER": kafka_url, "REDRIVE_OPTION_PROTOCOL": "security.protocol=PLAINTEXT"}
    arguments = [argument.replace("0.0.0.0:8080", address) for argument in container["args"]]
    with install.running("redrive", *arguments, **variables) as app:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            app.until(lambda probe=probe: fetch(f"http://{address}{container[probe]['httpGet']['path']}"))
        install.run(*(word.replace("127.0.0.1:8080", address) for word in TASK["healthCheck"]["command"][1:]))
        assert topic in install.run("redrive", "status", "billing:app", **variables)
        app.stop()
