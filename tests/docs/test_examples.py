"""The examples in the manual run, and its generated pages are up to date. `tools.site` checks its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "examples").rglob("README.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


# The Django page's blocks are the files of a project, which tests/examples builds and runs.
@pytest.mark.parametrize("page", [it for it in PAGES if blocks(it, "python") and it.name != "django.md"], ids=name_of)
def test_a_pages_python_runs_as_one_file(page, tmp_path):
    source = "\n\n".join(blocks(page, "python"))
    (tmp_path / "example.py").write_text(source)
    has_tests = re.search(r"^(async )?def test_", source, re.MULTILINE)
    run([sys.executable, *(["-m", "pytest"] if has_tests else []), "example.py"], tmp_path)


def test_the_architecture_guide_names_files_and_folders_that_exist():
    paths = [f"{path}/" if path.is_dir() else str(path) for top in ("src", "tests") for path in (ROOT / top).rglob("*")]
    named = re.findall(r"`([a-z_/]+(?:\.py|/))`", (ROOT / "docs/internals/architecture.md").read_text())
    assert len(named) > 30
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_the_tutorial_does_what_it_says(tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    program = blocks(page, "python")[0]
    (tmp_path / "shop.py").write_text(program)
    (tmp_path / "mended.py").write_text(re.sub(r".*order.pence < 0.*\n.*\n", "", program))
    (tmp_path / "orders.jsonl").write_text(blocks(page, "json")[0])
    script = "".join(blocks(page, "sh")).replace("uv run ", "")
    output = run(
        ["bash", "-ec", script.replace("redrive dlq replay", "mv mended.py shop.py; redrive dlq replay")], tmp_path
    )
    shown = "".join(blocks(page, "text")).splitlines()
    assert [line for line in shown if line not in output.splitlines()] == []
    assert re.findall("^billed.*", output, re.MULTILINE) == [line for line in shown if line.startswith("billed")]
    assert "succeeded after 3 tries" in output


def test_the_generated_pages_are_those_that_the_code_gives_now():
    pages = reference.pages()
    stale = [name_of(path) for path, text in pages.items() if not path.exists() or path.read_text() != text]
    assert stale == [], "Run `python -m tools.reference`."
    assert set((ROOT / "docs/reference/api").glob("*.md")) <= pages.keys()
