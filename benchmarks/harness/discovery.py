"""Finds the suites."""

import importlib
from pathlib import Path

from benchmarks.harness.plan import Suite


def suite_names() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/suite.py"))


def load_suite(name: str) -> Suite:
    suite: Suite = importlib.import_module(f"benchmarks.{name}.suite").SUITE
    return suite
