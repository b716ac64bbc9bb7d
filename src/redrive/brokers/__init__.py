"""Transport: the port, and an adapter for each broker."""
