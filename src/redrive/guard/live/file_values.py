"""What a settings file says, whichever its format."""

from dataclasses import dataclass, field
from typing import Any

from redrive.guard.guard import Guard
from redrive.guard.parts.bulkhead import Bulkhead

# Values that beat the code's, and values that the code beats.
Overlay = tuple[dict[str, Any], dict[str, Any]]


@dataclass(slots=True)
class FileValues:
    guards: dict[Guard, Overlay] = field(default_factory=dict)
    bulkheads: dict[Bulkhead, Overlay] = field(default_factory=dict)
    # Keys that are well formed but change nothing here.
    unused: set[str] = field(default_factory=set)
