"""What every broker has in common, written once above the port."""
