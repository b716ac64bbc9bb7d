"""The parking lot: a quorum queue that holds a log of puts and deletes, all of it unacknowledged by one process."""
