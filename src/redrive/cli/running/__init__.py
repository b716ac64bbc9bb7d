"""One process of `redrive run`: its start and end, its HTTP address, and the watchdog of its event loop."""
