"""What keeps `redrive run` alive: the supervisor of several workers, and each process's watchdog."""
