"""The outbox and the inbox on each store."""
