"""Parking lots, as the partitions of one compacted topic for each consumer."""
