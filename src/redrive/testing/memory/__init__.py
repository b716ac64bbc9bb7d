"""A broker in memory, shaped like a log: partitions, groups, rebalances and lazy commits."""
