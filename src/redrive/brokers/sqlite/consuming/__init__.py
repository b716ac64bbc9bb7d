"""One consumer's share of a queue: membership, leases and settlement."""
