"""No module imports itself through others, whether at the top, inside a function or only for the type checker."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def find_cycle(*packages):
    graph = grimp.build_graph(*packages, cache_dir=None)
    try:
        TopologicalSorter(
            {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        ).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_the_source_has_no_import_cycle():
    cycle = find_cycle("redrive", "redrive_services", "tools")
    assert not cycle, " imports ".join(cycle)


@pytest.mark.parametrize("block", ["if True:", "if TYPE_CHECKING:", "def later():"])
def test_a_cycle_is_found_wherever_its_import_stands(tmp_path, monkeypatch, block):
    package = tmp_path / "circular"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "a.py").write_text("import circular.b\n")
    (package / "b.py").write_text(f"from typing import TYPE_CHECKING\n{block}\n    import circular.a\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(find_cycle("circular")) == {"circular.a", "circular.b"}
