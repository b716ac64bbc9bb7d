"""Installs redrive as users do, and runs it. Needs the package indexes: `pytest -m soak tests/packaging`."""

import re
import shutil

import pytest

from tests.packaging.installs import ROOT, fetch
from tools.servers.process import output_of

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900), pytest.mark.xdist_group("packaging")]

EXTRAS = "kafka,rabbitmq,services"


@pytest.fixture
def git(tmp_path):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    output_of(["git", "init", "--quiet", tmp_path])
    command = ["git", f"--git-dir={tmp_path}/.git", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email="]
    output_of([*command, "add", "--all"], cwd=ROOT)
    output_of([*command, "commit", "--quiet", "--no-gpg-sign", "--message=Everything"], cwd=ROOT)
    return f"git+{tmp_path.as_uri()}"


def run_the_demo_and_the_console(install):
    assert re.search(r"lost +0\b", install.run("redrive", "demo"), re.IGNORECASE)
    with install.running("redrive", "demo", "--console") as console:
        url, token = console.says(r"(http://127\.0\.0\.1:\d+)/#token=(\S+)").groups()
        files = re.findall(r'"/?(page/[\w.]+)"', fetch(url))
        assert files and all(fetch(f"{url}/{file}") for file in files)
        console.until(lambda: "succeeded" in (fetch(f"{url}/api/state", Authorization=f"Bearer {token}") or ""))


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("origin", ["wheel", "sdist", "git"])
def test_an_install_runs_the_demo_the_console_and_each_service(install, stack, origin, python, request):
    found = request.getfixturevalue(origin)
    install.create(python).add(f"redrive[{EXTRAS}] @ {found if origin == 'git' else found.as_uri()}")
    place = install.run("python", "-c", "import redrive, sys; print(redrive.__file__, sys.version)")
    assert place.startswith(f"{install.venv}/lib/python{python}/")
    run_the_demo_and_the_console(install)
    stack.exercise()


def test_so_does_one_with_the_oldest_versions_that_are_allowed(install, stack, wheel):
    install.create("3.11").add("--resolution=lowest-direct", "--all-extras", "--requirements", ROOT / "pyproject.toml")
    install.add("--no-deps", wheel)
    run_the_demo_and_the_console(install)
    stack.exercise()


def test_a_users_program_sees_real_types(install, wheel):
    install.create("3.11").add(wheel, "mypy")
    shutil.copy(ROOT / "tests/packaging/typed_program.py", install.work)
    checked = install.run("mypy", "--strict", "--disallow-any-unimported", "--cache-dir=/dev/null", "typed_program.py")
    assert checked.startswith("Success")


def test_the_test_kit_needs_only_pytest(install, wheel):
    install.create("3.13").add(wheel, "pytest")
    shutil.copy(ROOT / "examples/test_billing.py", install.work)
    assert "3 passed" in install.run("pytest", "-p", "no:cacheprovider", "test_billing.py")
