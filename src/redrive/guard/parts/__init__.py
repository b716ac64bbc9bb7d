"""The breaker, the bulkhead and the rate limit. They are told the time, and know nothing of each other."""
