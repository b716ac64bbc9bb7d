"""The mission service on each of its stores."""
