"""Makes pytest tests of the scenarios, for one harness.

A scenario is an async function whose name starts with `test_`. It takes `broker`, the open harness, and may take
`processes`, `soak` and pytest's parameters. Each runs in an event loop of its own, so no asyncio plugin is needed.
"""

import asyncio
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pytest

from redrive.testing.conformance import scenarios
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import is_long_run, unmet_needs
from redrive.testing.conformance.processes import Processes

_Scenario = Callable[..., Awaitable[None]]
_SUPPLIED = ("broker", "processes", "soak")


def suite(harness: type[Harness], *, soak: bool = False) -> type:
    """A test class with every scenario, for pytest to collect under a name that starts with `Test`.

    A scenario that the transport's capabilities rule out is skipped, with the reason. With `soak` the class holds
    the long runs instead, which take minutes each.
    """
    subjects = {}
    for found in pkgutil.iter_modules(scenarios.__path__):
        module = f"{scenarios.__name__}.{found.name}"
        pytest.register_assert_rewrite(module)
        tests = {
            name: staticmethod(_as_test(scenario, harness, soak))
            for name, scenario in vars(importlib.import_module(module)).items()
            if name.startswith("test_") and _is_chosen(scenario, soak)
        }
        subject = f"Test{found.name.title().replace('_', '')}"
        subjects[subject] = type(subject, (), tests)
    return type("Conformance", (), subjects)


def _is_chosen(scenario: _Scenario, soak: bool) -> bool:
    return is_long_run(scenario) == soak or "soak" in inspect.signature(scenario).parameters


def _as_test(scenario: _Scenario, harness: type[Harness], soak: bool) -> Callable[..., None]:
    wanted = inspect.signature(scenario).parameters

    async def run(broker: Harness, folder: Path, arguments: dict[str, Any]) -> None:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(broker.opened())
            if unmet := unmet_needs(scenario, broker.capabilities):
                pytest.skip(f"It needs a broker that {' and '.join(unmet)}.")
            if "processes" in wanted:
                arguments["processes"] = processes = Processes(broker, folder)
                stack.push_async_callback(processes.close)
            if "soak" in wanted:
                arguments["soak"] = soak
            await scenario(broker, **arguments)

    @functools.wraps(scenario)
    def test(request: pytest.FixtureRequest, tmp_path: Path, **arguments: Any) -> None:
        # The harness is built outside the loop, so that it can ask for a server's fixture.
        broker = harness(request, tmp_path)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(run(broker, tmp_path, arguments))

    # pytest reads the fixtures and parameters that a test takes from its signature.
    names = ["request", "tmp_path", *(name for name in wanted if name not in _SUPPLIED)]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(test)["__signature__"] = inspect.Signature(parameters)
    return test
