"""What the wheel and the source package hold."""

import ast
import email
import importlib.metadata
import re
import sys
import tarfile
import zipfile

import pytest

from tests.packaging.installs import PROJECT, ROOT

pytestmark = pytest.mark.xdist_group("packaging")

SOURCES = {
    str(path.relative_to(ROOT / "src"))
    for path in (ROOT / "src").rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}


def test_the_wheel_holds_the_two_packages_with_their_types_and_data(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == SOURCES
    assert {"redrive/py.typed", "redrive_services/py.typed", "redrive/console/page/index.html"} <= names


def test_the_source_package_holds_only_what_builds_the_wheel(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    beside = {".gitignore", "CHANGELOG.md", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    assert names == {f"src/{name}" for name in SOURCES} | beside


def test_the_metadata_is_whole_and_never_asks_an_index_for_redrive(wheel):
    info = zipfile.Path(wheel, f"redrive-{PROJECT['version']}.dist-info/")
    metadata = email.message_from_string((info / "METADATA").read_text())
    assert (metadata["License-Expression"], metadata["Requires-Python"]) == ("MIT", ">=3.11")
    assert (info / "licenses/LICENSE").exists() and metadata.get_payload().startswith("# redrive")
    for requirement in metadata.get_all("Requires-Dist"):
        assert ">=" in requirement and not requirement.startswith("redrive")


def test_every_dependency_is_imported_and_every_import_is_a_dependency():
    nodes = (node for path in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(path.read_text())))
    modules = set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            modules |= {name.partition(".")[0] for name in names}
    modules -= {"redrive", "redrive_services", *sys.stdlib_module_names}
    # These are imported only for a user who has brought them.
    modules -= {"alembic", "asgiref", "django", "psycopg", "pytest", "sentry_sdk", "sqlalchemy"}
    providers = importlib.metadata.packages_distributions()
    imported = {module: {name.lower().replace("_", "-") for name in providers[module]} for module in modules}
    requirements = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    # uvicorn finds httptools by itself.
    declared = {re.match(r"[\w-]+", line)[0] for lines in requirements for line in lines} - {"redrive", "httptools"}

    assert [module for module, names in imported.items() if not names & declared] == []
    assert declared - set().union(*imported.values()) == set()


def test_no_page_sends_users_to_an_index_for_redrive():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")]
    by_name = re.compile(r"""(?:[Ii]nstall|uv add) ["'`]?redrive(?:\[[\w,]+\](?! @)|["'`]|$)""", re.MULTILINE)
    assert [page.name for page in pages if by_name.search(page.read_text())] == []
