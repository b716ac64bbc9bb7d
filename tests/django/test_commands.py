"""The commands that load a target set Django up first."""

import pytest

from redrive.cli.exits import Exit

APP = """
from redrive import App

app = App("shop")

@app.consumer(["a", "b"])
@app.consumer("chosen", concurrency=64)
def plain(body: bytes): ...

@app.consumer("awaited")
async def awaited(body: bytes): ...
"""
MODELS = "from django.contrib.contenttypes.models import ContentType\n"


def explain(project, status=Exit.OK):
    return " ".join(project.python("-m", "redrive", "explain", "consumers:app", status=status).split())


def test_models_can_be_imported_and_only_default_plain_consumers_share_threads(project):
    project.write("consumers.py", MODELS + APP)
    output = explain(project)
    assert (output.count("8 at a time"), output.count("64 at a time")) == (2, 2)


@pytest.mark.parametrize("imports", [MODELS, "from django.db import connection\n"], ids=["models", "connection"])
def test_missing_settings_are_named(project, imports):
    del project.variables["DJANGO_SETTINGS_MODULE"]
    project.write("manage.py", "")
    project.write("consumers.py", imports + APP)
    assert "Set DJANGO_SETTINGS_MODULE to the project's settings" in explain(project, Exit.USAGE)


def test_a_misspelt_settings_module_is_named(project):
    project.variables["DJANGO_SETTINGS_MODULE"] = "shop.setings"
    project.write("consumers.py", APP)
    assert "is 'shop.setings', but there is no such module" in explain(project, Exit.USAGE)


def test_an_app_without_django_does_not_import_it(project):
    del project.variables["DJANGO_SETTINGS_MODULE"]
    report = "atexit.register(lambda: print('Django imported:', 'django' in sys.modules))"
    project.write("consumers.py", f"import atexit, sys, redrive.outbox\n{report}\n{APP}")
    assert "Django imported: False" in project.python("-m", "redrive", "run", "consumers:app", "--until-idle")


def test_the_projects_logging_does_not_silence_the_run(project):
    project.write("settings.py", "LOGGING = {'version': 1}")
    project.write("consumers.py", APP)
    assert '"logger": "redrive"' in project.python("-m", "redrive", "run", "consumers:app", "--until-idle")
