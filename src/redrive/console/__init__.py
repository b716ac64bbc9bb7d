"""The operator's web page, and the loopback server behind it."""
