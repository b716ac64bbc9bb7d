"""`Publisher` beside the bare clients."""
