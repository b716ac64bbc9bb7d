"""The live state of an app's processes, and an operator's control of them."""

from redrive.control.endpoints import Endpoints

__all__ = ["Endpoints"]
