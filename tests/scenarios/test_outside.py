"""An adapter from another package is found by its entry point, and passes the suite as the manual runs it."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.docs.test_examples import ROOT, blocks

PAGE = ROOT / "docs/internals/adding-a-broker.md"


def reasons(skipped):
    return {need for reason in skipped for need in reason.removeprefix("It needs a broker that ")[:-1].split(" and ")}


@pytest.fixture
def run_suite(tmp_path, postgres_database):
    """Lays the adapter out as an installer would, away from this repository and its pytest settings."""
    site, project = tmp_path / "site", tmp_path / "project"
    (info := site / "leasebox-1.0.dist-info").mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "outside" / "leasebox.py", site)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: leasebox\nVersion: 1.0\n")
    ((group, entries),) = tomllib.loads(*blocks(PAGE, "toml"))["project"]["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{a} = {b}\n" for a, b in entries.items()))
    project.mkdir()
    (project / "test_leasebox.py").write_text(*blocks(PAGE, "py"))

    def run_suite(url, *arguments):
        """Returns pytest's output, the names of the tests that passed, and the reasons for skipping others."""
        command = [sys.executable, "-m", "pytest", "--strict-markers", "--junit-xml=report.xml", *arguments]
        given = {"PYTHONPATH": str(site), "LEASEBOX_URL": url, "POSTGRES_URL": postgres_database}
        environment = os.environ | given | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert (project / "report.xml").exists(), done.stdout + done.stderr
        report = ElementTree.parse(project / "report.xml")
        passed = [case.get("name") for case in report.iter("testcase") if not len(case)]
        return done, passed, {skipped.get("message") for skipped in report.iter("skipped")}

    run_suite.adapter = site / "leasebox.py"
    return run_suite


def test_an_adapter_that_leases_messages_and_holds_no_store_passes(run_suite):
    # The slowest subjects are left to the soak below.
    slow = "TestOutage or TestRetryAfter or TestMembership or TestPolicySteps or refused_copy"
    done, passed, skipped = run_suite("leasebox://fifo", "-k", f"not ({slow})")
    assert done.returncode == 0, done.stdout
    assert len(passed) >= 50
    assert reasons(skipped) == {"another process can reach", "keeps history", "parks"}


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("url", "least"), [("leasebox://fifo", 70), ("leasebox://standard", 30)])
def test_it_passes_every_scenario_that_it_can_run(run_suite, url, least):
    done, passed, _ = run_suite(url)
    assert done.returncode == 0, done.stdout
    assert len(passed) >= least
    print(done.stdout.splitlines()[-1])


def test_one_that_keeps_no_order_is_given_the_scenarios_that_need_none(run_suite):
    done, passed, skipped = run_suite("leasebox://standard", "-k", "TestRefusals or TestOrder or TestIdentity")
    assert done.returncode == 0, done.stdout
    assert (len(passed), skipped) == (6, {"It needs a broker that keeps order."})


def test_one_that_drops_headers_fails_with_the_values_that_differ(run_suite):
    source = run_suite.adapter.read_text()
    run_suite.adapter.write_text(source.replace("original.key, original.headers)", "original.key)"))
    done, passed, _ = run_suite("leasebox://fifo", "-k", "odd_headers")
    assert (done.returncode, passed) == (1, [])
    assert "At index 2 diff" in done.stdout


def test_the_kit_can_be_imported_without_pytest():
    check = "import sys, redrive.testing; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
