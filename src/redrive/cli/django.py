"""Sets Django up before a target is imported, as `manage.py` would."""

import os
import sys
from importlib.util import find_spec

from redrive.cli.blame import blame
from redrive.errors import ConfigError
from redrive.telemetry.logs import logger

_VARIABLE = "DJANGO_SETTINGS_MODULE"
_ADVICE = f"Set {_VARIABLE} to the project's settings, as in {_VARIABLE}=shop.settings. Its manage.py names them."


def set_up_django() -> None:
    """Loads the settings and apps that DJANGO_SETTINGS_MODULE names, if it is set and they are not yet loaded."""
    if not (settings := os.environ.get(_VARIABLE)) or not find_spec("django"):
        return
    import django
    from django.apps import apps

    try:
        if not apps.ready:
            django.setup()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{settings}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"{_VARIABLE} is {settings!r}, but there is no such module in {os.getcwd()} or among those installed. "
                "Run the command in the folder that holds manage.py."
            ) from None
        raise ConfigError(blame(error, f"Setting Django up with {settings}")) from None
    # A LOGGING setting disables the loggers that exist, unless it says otherwise, and ours was made before it was read.
    logger.disabled = False


def advice_on_django(error: BaseException) -> str:
    """Returns a line to add to an import's error if Django raised it for want of being set up, or else nothing."""
    if not (exceptions := sys.modules.get("django.core.exceptions")):
        return ""
    lacks_settings = isinstance(error, exceptions.ImproperlyConfigured) and _VARIABLE in str(error)
    return f"\n{_ADVICE}" if lacks_settings or isinstance(error, exceptions.AppRegistryNotReady) else ""


def refuse_django_without_settings(target: str) -> None:
    """Refuses a target that uses Django with no settings, which would start and then fail every message."""
    is_used = "django.db" in sys.modules and os.path.isfile("manage.py")
    if is_used and not sys.modules["django.conf"].settings.configured:
        raise ConfigError(f"{target} uses Django, which has no settings. {_ADVICE}")
