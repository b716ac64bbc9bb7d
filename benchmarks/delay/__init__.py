"""The time from publishing to the handler, the cost of being idle, and of many messages waiting in backoff."""
