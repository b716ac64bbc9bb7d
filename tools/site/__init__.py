"""Builds the manual in docs/ as a site with search."""
