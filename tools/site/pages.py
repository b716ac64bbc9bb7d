"""Copies the manual into the folder that the site is built from, with the repository's files that it links to.

The site has no repository to link to, so each such file becomes a page under `repository/`. That puts the links in
README.md and in the examples through the same checks as the manual's.
"""

import os
import re
import shutil
from pathlib import Path

from tools.site import mermaid

# Code comes first, so that what looks like a link inside it is passed over.
_LINK = re.compile(r"^ *```.*?^ *```|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.MULTILINE | re.DOTALL)
_TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)
_IMAGES = {".png", ".svg"}
_LANGUAGES = {"Dockerfile": "dockerfile", ".jsonl": "json", ".py": "python", ".yml": "yaml"}
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"


def copy(root: Path, folder: Path) -> None:
    """Fills `folder` with the pages of the repository at `root`."""
    waiting = [*(root / "docs").rglob("*.md"), root / "README.md", *(root / "examples").rglob("README.md")]
    while waiting:
        file = waiting.pop()
        target = folder / _place(root, file)
        if target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix in _IMAGES:
            shutil.copy(file, target)
            continue
        text, linked = _relinked(root, file) if file.suffix == ".md" else (_listing(root, file), [])
        waiting += linked
        text = _TABLE_ROW.sub(_unescape_pipes, text)
        if "```mermaid" in text:
            # The theme fetches Mermaid from another host unless the page has already loaded it.
            shutil.copy(mermaid.script(), target.parent)
            text += '\n<script src="mermaid.min.js"></script>\n'
        target.write_text(_UNSEARCHED + text if target.is_relative_to(folder / "repository") else text)


def _place(root: Path, path: Path) -> Path:
    """Where a file or a folder of the repository is among the site's pages."""
    name = path.relative_to(root)
    if name.parts[0] == "docs" and (path.suffix == ".md" or path.suffix in _IMAGES):
        return name.relative_to("docs")
    # The builder leaves out whatever is hidden.
    name = Path("repository", *(part.lstrip(".") for part in name.parts))
    return name if path.suffix == ".md" or path.suffix in _IMAGES else name.with_name(f"{name.name}.md")


def _relinked(root: Path, page: Path) -> tuple[str, list[Path]]:
    """Returns a page's text with its links pointing into the site, and what they point to."""
    linked = []

    def relink(found: re.Match[str]) -> str:
        if found["path"] is None:
            return found[0]
        path = (page.parent / found["path"]).resolve()
        if not path.exists() or root not in path.parents:
            raise SystemExit(f"{page.relative_to(root)} links to {found['path']}, which is not in the repository.")
        linked.append(path)
        return f"]({os.path.relpath(_place(root, path), _place(root, page).parent)}"

    return _LINK.sub(relink, page.read_text()), linked


def _unescape_pipes(row: re.Match[str]) -> str:
    """In a table, GitHub needs a backslash before a pipe in code, and Zensical would show it."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace("\\|", "|"), row[0])


def _listing(root: Path, path: Path) -> str:
    """A page that shows a file's text, or the names in a folder."""
    title = f"# `{path.relative_to(root)}`\n\n"
    if path.is_dir():
        return title + "".join(f"- `{file.name}`\n" for file in sorted(path.glob("[!._]*")))
    language = _LANGUAGES.get(path.suffix or path.name, path.suffix.lstrip("."))
    return f"{title}`````{language}\n{path.read_text().rstrip()}\n`````\n"
