"""Takes a key's messages out of memory while they wait behind a dead letter or a long backoff, and brings them back."""
