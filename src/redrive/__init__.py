"""Message consumers that do not lose, reorder or loop on a message when something fails."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redrive.public import *  # noqa: F403
else:
    # Loaded on first use, so that `redrive --help` and the pytest plugin do not wait for the runtime.
    def __getattr__(name):
        if name == "rabbitmq":
            return importlib.import_module("redrive.rabbitmq")
        if name == "__all__" or name[:1].isupper():
            public = importlib.import_module("redrive.public")
            globals().update({exported: getattr(public, exported) for exported in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'redrive' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
