"""Rules, steps and backoff: pure decisions, with no I/O and no clock."""
