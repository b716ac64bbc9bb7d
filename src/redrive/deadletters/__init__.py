"""Find out why messages failed, and send them again. The same on every broker."""

from redrive.deadletters.causes import Cause
from redrive.deadletters.export import CSV_COLUMNS, as_cells, as_record
from redrive.deadletters.filters import Filter, Found
from redrive.deadletters.missing import MissingLetter, MissingLetters
from redrive.deadletters.operations import AuditEntry, DeadLetters
from redrive.deadletters.parked import KeyState, ParkedKeys
from redrive.deadletters.progress import Progress, Trial

__all__ = [
    "CSV_COLUMNS",
    "AuditEntry",
    "Cause",
    "DeadLetters",
    "Filter",
    "Found",
    "KeyState",
    "MissingLetter",
    "MissingLetters",
    "ParkedKeys",
    "Progress",
    "Trial",
    "as_cells",
    "as_record",
]
