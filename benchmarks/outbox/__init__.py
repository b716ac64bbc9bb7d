"""The relay on each store."""
