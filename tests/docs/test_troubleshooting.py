"""The lines that the troubleshooting page quotes are still worded that way in the source."""

import ast
import re

from tests.docs.test_examples import ROOT, blocks


def wordings(node):
    """Yields each string under a node of the source, as the pieces of fixed text between its values."""
    if isinstance(node, ast.JoinedStr):
        yield [part.value.strip() for part in node.values if isinstance(part, ast.Constant)]
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield re.split("%[sd]|{}", node.value)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # That is a docstring.
        for child in ast.iter_child_nodes(node):
            yield from wordings(child)


def fits(pieces, line):
    # A wording must make up a fifth of the line, since one such as "{} is {}" would fit almost any.
    return sum(map(len, pieces)) >= len(line) / 5 and all(piece in line for piece in pieces)


def test_each_quoted_line_has_a_wording_from_the_source():
    known = [it for path in (ROOT / "src/redrive").rglob("*.py") for it in wordings(ast.parse(path.read_text()))]
    quoted = "".join(blocks(ROOT / "docs/how-to/troubleshooting.md", "text")).splitlines()
    assert len(quoted) > 20
    assert [line for line in quoted if not any(fits(pieces, line) for pieces in known)] == []
