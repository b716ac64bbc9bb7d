"""The one consumer loop. Begin with `states.py`, which lists all that can happen to a message."""
