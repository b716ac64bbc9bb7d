"""Describes an app's consumers as an AsyncAPI 3 document."""
