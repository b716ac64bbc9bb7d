"""Runs Zensical, and fails on a broken link, a broken anchor or a page that the navigation leaves out."""

import shutil
import subprocess
import sys
from pathlib import Path

from tools.site import pages

HERE = Path(__file__).parent


def build(root: Path, folder: Path) -> Path:
    """Builds the manual of the repository at `root` afresh inside `folder`, and returns the site's own folder."""
    shutil.rmtree(folder, ignore_errors=True)
    pages.copy(root, folder / "docs")
    shutil.copy(HERE / "zensical.toml", folder)
    shutil.copy(HERE / "manual.css", folder / "docs")
    shutil.copy(root / "docs" / ".nav.yml", folder / "docs")
    if subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=folder).returncode:
        raise SystemExit("The manual has the faults above.")
    if missing := _left_out(root / "docs", folder / "site"):
        raise SystemExit(f"The navigation leaves out {', '.join(missing)}. Add to docs/.nav.yml.")
    return folder / "site"


def _left_out(docs: Path, site: Path) -> list[str]:
    """The pages that the navigation does not link to. Zensical has no such check."""
    # This page has the navigation and no other links.
    navigation = (site / "404.html").read_text()
    names = sorted(page.relative_to(docs) for page in docs.rglob("*.md"))
    return [str(name) for name in names if f'href="/{name.with_suffix(".html")}"' not in navigation]
