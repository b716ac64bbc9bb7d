"""A member of a consumer group: its share of the queue, and how it fetches and settles."""
