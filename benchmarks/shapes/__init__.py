"""Inputs and handlers of every shape: sizes, keys, partitions, body types, orders and handlers that publish."""
