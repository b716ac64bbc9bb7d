"""Finds the app or service that a command names."""

import importlib
import inspect
import os
import pkgutil
import sys
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from redrive.app import App
from redrive.cli.blame import blame
from redrive.cli.django import advice_on_django, refuse_django_without_settings, set_up_django
from redrive.cli.menu import BUNDLED
from redrive.cli.parameters import client_options
from redrive.django import with_django_concurrency
from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.service import Service, ServiceOptions


def load_service(target: str, overrides: ServiceOptions, options: list[str] | None = None) -> Service:
    """Imports the target and returns it as a service, with the command line's overrides in force."""
    given = client_options(options)
    found = _find(target) if ":" in target else _bundled(target)
    if callable(found) and _is_factory(found):
        try:
            found = found(overrides) if inspect.signature(found).parameters else found()
        except Exception as error:
            raise ConfigError(blame(error, f"Calling {target}")) from None
    elif overrides.store:
        raise ConfigError(f"--store is for a function that builds a Service, and {target} is not one.")
    service = Service(found) if isinstance(found, App) else found
    if isinstance(found, type):
        raise ConfigError(f'{target} is a class. Name the variable that holds your app, as in app = App("billing").')
    if not isinstance(service, Service):
        kind = f"{type(found).__module__}.{type(found).__name__}".removeprefix("builtins.")
        raise ConfigError(
            f"{target} gives a value of type {kind}. "
            "Name a redrive App, or a plain function that returns an App or a Service."
        )
    if service.app:
        # Commands that only describe the app must show the concurrency with which it would run.
        service.app.consumers[:] = with_django_concurrency(service.app.consumers)
    return replace(
        service,
        broker=overrides.broker or service.broker,
        state=overrides.state or service.state,
        http=overrides.http or service.http,
        options={**service.options, **given},
    )


def app_of(service: Service, target: str) -> App:
    """Returns the service's app, or raises `ConfigError` if it has no consumers."""
    if service.app is None or not service.app.consumers:
        raise ConfigError(
            f"{target} has no consumers. Add one with @app.consumer(...), or import the module that does."
        )
    return service.app


def _is_factory(found: object) -> bool:
    return (inspect.isroutine(found) or isinstance(found, partial)) and not inspect.iscoroutinefunction(found)


def _bundled(target: str) -> object:
    # `redrive demo --console` prints one of these. On a broker of the user's, it is the name of that run's topic.
    if target == "demo" or target.startswith("redrive-demo-"):
        from redrive.cli.commands.demo.trade import build_shop

        return build_shop("orders" if target == "demo" else target)
    packages = pkgutil.iter_modules(importlib.import_module(BUNDLED).__path__)
    names = [package.name for package in packages if package.ispkg]
    if (name := target.lower().replace("-", "_")) in names:
        with needs_extra("services"):
            if service := getattr(importlib.import_module(f"{BUNDLED}.{name}"), "service", None):
                return service
    raise ConfigError(
        f"{target!r} is not a bundled service. To run your own app, name its module and its variable, "
        f"as in {target or 'billing'}:app."
    )


def _find(target: str) -> object:
    place, _, name = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise ConfigError(f"The target must be module:app or path/to/file.py:app; got {target!r}.")
    _make_importable(Path.cwd())
    is_path = place.endswith(".py") or os.sep in place or "/" in place
    if is_path and not (place.endswith(".py") and os.path.isfile(place)):
        raise ConfigError(f"There is no Python file {place}, looking from {Path.cwd()}.")
    set_up_django()
    try:
        module = _import_file(Path(place).resolve()) if is_path else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not is_path and f"{place}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module {place!r}, in {Path.cwd()} or among those installed.") from None
        raise ConfigError(blame(error, f"Importing {place}") + advice_on_django(error)) from None
    set_up_django()  # The module may have set the variable itself.
    refuse_django_without_settings(place)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        apps = [f"{place}:{key}" for key, value in vars(module).items() if isinstance(value, App | Service)]
        advice = f"Did you mean {' or '.join(apps)}?" if apps else f"It is {module.__file__}, and defines no App."
        raise ConfigError(f"{place} has nothing named {name!r}. {advice}") from None


def _import_file(path: Path) -> ModuleType:
    """Imports a file under the name that its neighbours would use, so that it runs once and relative imports work."""
    root = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
    _make_importable(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    module = importlib.import_module(name)
    if Path(module.__file__ or "").resolve() != path:
        raise ConfigError(f"{path.name} has the name of the module {name!r}, which is already in use. Rename the file.")
    return module


def _make_importable(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
