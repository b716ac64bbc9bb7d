"""Looking at dead letters, and moving them."""
