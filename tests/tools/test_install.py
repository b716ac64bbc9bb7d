"""The installers here are stand-ins that fail as told. The tests of the servers run the real ones."""

import os

import pytest

from tools.servers import install, maven
from tools.servers.process import ServerError

CONDA = """
import json, os, pathlib, sys
prefix, plan = pathlib.Path(sys.argv[1]), pathlib.Path(__file__).with_name("plan")
outcome, *later = plan.read_text().split()
plan.write_text(" ".join(later))
(prefix / outcome).touch()
if outcome != "idle":
    (prefix / "conda-meta").mkdir()
    (prefix / "conda-meta/fish.json").write_text(json.dumps({"name": "fish", "files": ["whole"]}))
if outcome == "crash":
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def plan(tmp_path, monkeypatch):
    (tmp_path / "conda.py").write_text(CONDA)
    monkeypatch.setattr(install, "CONDA_SCRIPT", tmp_path / "conda.py")
    monkeypatch.setattr(install, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "plan"


@pytest.mark.parametrize("fault", ["crash", "partial", "idle"])
def test_a_conda_install_that_went_wrong_is_done_again_from_nothing(plan, fault):
    plan.write_text(f"{fault} whole")
    assert sorted(os.listdir(install.from_conda_forge("fish", "4"))) == [".complete", "conda-meta", "whole"]


def test_an_install_that_keeps_failing_is_reported_and_not_kept(plan):
    plan.write_text("crash crash crash whole")
    with pytest.raises(ServerError, match=r"fish-4 failed 3 times.*status -9"):
        install.from_conda_forge("fish", "4")
    assert (install.from_conda_forge("fish", "4") / "whole").exists()


def test_maven_is_run_again_after_a_crash(plan, tmp_path, monkeypatch):
    (mvn := tmp_path / "mvn").write_text(f"#!/bin/sh\necho run >> {plan}\n[ $(wc -l < {plan}) = 2 ] || kill -9 $$\n")
    mvn.chmod(0o755)
    monkeypatch.setattr(maven, "program", lambda *_: mvn)
    maven.class_path("kafka", "4")
    assert plan.read_text().split() == ["run", "run"]
