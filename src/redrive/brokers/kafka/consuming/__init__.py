"""From the client's thread to the engine: group membership, fetching, flow control and committing."""
