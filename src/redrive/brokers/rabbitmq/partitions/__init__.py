"""The option `partitions`: how the processes of a group share the queues of one source."""
