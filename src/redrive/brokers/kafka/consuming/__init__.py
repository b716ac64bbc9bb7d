"""From the client's thread to the engine: group membership, fetching and flow control."""
