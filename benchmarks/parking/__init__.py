"""Parking a long backlog behind a dead letter, working beside it, taking it over and releasing it."""
