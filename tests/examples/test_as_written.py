"""Runs the commands of examples/README.md, in a copy of that folder."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

EXAMPLES = Path(__file__).parents[2] / "examples"


def commands_under(heading):
    section = (EXAMPLES / "README.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(r"^```sh\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)[1].replace("uv run ", "")


@pytest.fixture
def run(tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("*.db*"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(script, **variables):
        settings = {"cwd": folder, "env": {"PATH": path, **variables}, "start_new_session": True, "text": True}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["bash", "-ec", script], **pipes, **settings) as shell:
            try:
                output, _ = shell.communicate(timeout=150)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0, output
        return output

    return run


def test_fastapi_consumes_what_its_route_published_and_shuts_down_cleanly(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    output = run(commands_under("FastAPI").replace("8000", str(port)))
    assert '{"accepted":"a"}' in output
    assert '{"id":"a","customer":"c-17","pence":250}' in output
    assert "Application shutdown complete" in output


def test_sqlalchemy_credits_each_payment_once_however_often_it_comes(run):
    output = run(commands_under("A plain handler with SQLAlchemy") * 2)
    assert output.count("current 1500\nsavings 250\n") == 2
    assert "pence must be above zero" in output


def test_sqlalchemy_on_postgresql(run, postgres_database):
    url = postgres_database.replace("postgresql:", "postgresql+psycopg:")
    assert run(commands_under("A plain handler with SQLAlchemy"), DATABASE_URL=url).endswith("1500\nsavings 250\n")


def test_the_test_kits_tests_pass(run):
    assert "3 passed" in run(commands_under("The test kit"))


def libpq_variables(url):
    given = conninfo_to_dict(url)
    return {"PGDATABASE": given.pop("dbname"), **{f"PG{name.upper()}": value for name, value in given.items()}}


def test_django_awards_points_for_an_order_placed_while_no_worker_ran(run, postgres_database, kafka_url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = commands_under("Django").replace("8000", str(port)).replace("sqlite:///redrive.db", kafka_url)
    script += "python manage.py makemigrations --check"
    output = run(script, ORDERS_TOPIC=f"orders-{uuid.uuid4().hex}", **libpq_variables(postgres_database))
    assert '{"points": 25}' in output


def test_the_django_page_builds_a_working_project(run, postgres_database, tmp_path):
    page, project = (EXAMPLES.parent / "docs/how-to/django.md").read_text(), tmp_path / "project"
    files = dict(re.findall(r"^```python\n# (\S+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    assert len(files) == page.count("```python")
    project.mkdir()
    run(f"cd {project}; django-admin startproject site_config .; django-admin startapp shop")
    settings = (project / "site_config" / "settings.py").read_text()
    files["site_config/settings.py"] = f"{settings}\n{files['site_config/settings.py']}\nINSTALLED_APPS += ['shop']"
    migration = "shop/migrations/0002_outbox_and_inbox.py"
    for name in files.keys() - {migration}:
        (project / name).write_text(files[name])
    variables = libpq_variables(postgres_database)
    run(f"cd {project}; python manage.py makemigrations shop", **variables)
    (project / migration).write_text(files[migration])
    commands = re.search(r"^```sh\n(.*?)\n```$", page, re.MULTILINE | re.DOTALL)[1]
    is_shipped = "import time\nwhile not Order.objects.filter(parcels=1).exists(): time.sleep(0.05)"
    then = f"python manage.py shell -c '{is_shipped}'; kill $!; wait $!; python manage.py test"
    output = run(f"cd {project}\n{commands} &\n{then}", **variables)
    assert "Ran 1 test" in output
