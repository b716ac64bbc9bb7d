"""What surrounds a handler in each try: its middleware and its dependencies."""
