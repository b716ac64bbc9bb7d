from redrive.testing.conformance.waiting import DEADLINE, until

__all__ = ["DEADLINE", "until"]
