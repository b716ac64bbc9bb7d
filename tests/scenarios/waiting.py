from redrive.testing.conformance.waiting import PATIENCE, until

__all__ = ["PATIENCE", "until"]
