"""The one consumer loop: key lanes, timers, pausing, settlement and draining."""
