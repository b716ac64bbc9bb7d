"""The parts of the manual that are generated from the code. `python -m tools.reference` renews them."""

from pathlib import Path

from tools.reference import api, commands, states

DOCS = Path(__file__).parents[2] / "docs"
_NOTICE = "<!-- `python -m tools.reference` writes this page. To change it, edit the {} and run that. -->\n\n"


def pages() -> dict[Path, str]:
    """Returns the text that each page should have."""
    texts = {f"reference/api/{name}.md": _NOTICE.format("docstrings") + text for name, text in api.pages()}
    texts["reference/commands.md"] = _NOTICE.format("help texts") + commands.page()
    texts["internals/architecture.md"] = states.redrawn((DOCS / "internals/architecture.md").read_text())
    return {DOCS / name: text for name, text in texts.items()}
