"""From a queue to the engine, and what becomes of each delivery afterwards."""
