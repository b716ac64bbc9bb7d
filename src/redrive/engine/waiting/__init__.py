"""From the feed to the head of a lane: what is fetched, how much is held, and whose turn it is."""
