"""What takes a call through a core, and does the waiting: one for async functions and one for plain ones."""
