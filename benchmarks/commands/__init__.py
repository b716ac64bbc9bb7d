"""Each command as a user runs it, in a fresh process, at a usual size and at ten times that."""
