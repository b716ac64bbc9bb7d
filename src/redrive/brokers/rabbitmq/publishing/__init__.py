"""Pipelined, confirmed publishing."""
