"""What a settings file says, whichever its format."""

from dataclasses import dataclass, field
from typing import Any

from redrive.guard.guard import Guard
from redrive.guard.parts.bulkhead import Bulkhead

# The values that override the code's settings, and the values that are only defaults.
Overlay = tuple[dict[str, Any], dict[str, Any]]


@dataclass(slots=True)
class FileValues:
    """The settings that a file gives to each guard and bulkhead."""

    guards: dict[Guard, Overlay] = field(default_factory=dict)
    bulkheads: dict[Bulkhead, Overlay] = field(default_factory=dict)
    # Keys that are well formed but change nothing here.
    unused: set[str] = field(default_factory=set)
