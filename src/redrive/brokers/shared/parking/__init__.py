"""Stores messages that must wait for long, in order for each key, on top of any adapter's `ParkingLot`."""
