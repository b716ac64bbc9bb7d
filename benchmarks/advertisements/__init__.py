"""The advertisement service, beside the least that a Python route can do."""
