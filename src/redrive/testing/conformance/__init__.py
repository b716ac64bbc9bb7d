"""The conformance suite: the scenarios that every broker's adapter must pass. It needs pytest."""

from redrive.testing.conformance.collection import suite
from redrive.testing.conformance.harness import Harness

__all__ = ["Harness", "suite"]
