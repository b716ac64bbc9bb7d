"""A pattern as a source: which topics it matches, and a consumer for each while the app runs."""
