"""Settings from a file that may change while the process runs."""
