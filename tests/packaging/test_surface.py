"""The public names and signatures change only on purpose."""

import difflib
import re
from pathlib import Path

from tests.packaging import surface
from tests.packaging.installs import ROOT
from tools.public_names import MODULES

PINNED = Path(__file__).with_name("surface.txt")


def test_the_public_surface_is_the_pinned_one():
    changes = "\n".join(difflib.unified_diff(PINNED.read_text().splitlines(), list(surface.lines()), lineterm="", n=1))
    assert not changes, (
        f"{changes}\n\nIf users' programs still work, pin this with:\n"
        "  uv run python -m tests.packaging.surface > tests/packaging/surface.txt"
    )


def test_the_manual_and_the_examples_import_only_from_pinned_modules():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]
    imported = {name for file in files for name in re.findall(r"^from redrive(\S*) import", file.read_text(), re.M)}
    assert imported <= set(MODULES)
