"""The parts of `redrive dlq`."""
