"""Django's settings belong to a whole process, so each of these tests runs its project in a new one."""

import os
import subprocess
import sys
import textwrap

import pytest
from psycopg.conninfo import conninfo_to_dict


class Project:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.variables = {"DJANGO_SETTINGS_MODULE": "settings", "REDRIVE_BROKER": f"sqlite:///{folder}/broker.db"}
        self.configure()

    def configure(self, **database):
        given = {name.upper(): value for name, value in conninfo_to_dict(self.url).items()}
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("DBNAME"), **given, **database}
        apps = ["django.contrib.contenttypes"]
        self.write("settings.py", f"INSTALLED_APPS = {apps}\nDATABASES = {{'default': {database}}}")

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))

    def python(self, *arguments, status=0):
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **self.variables}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=self.folder, env=variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def run(self, scenario):
        """Calls a function of scenarios.py, whose assertions are the test."""
        self.variables["PYTHONPATH"] = os.path.dirname(__file__)
        self.python("-c", f"import django; django.setup(); import scenarios; scenarios.{scenario}")


@pytest.fixture
def project(tmp_path, postgres_database):
    return Project(tmp_path, postgres_database)
