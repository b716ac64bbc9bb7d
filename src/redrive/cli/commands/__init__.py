"""A module for each command, or a package if it has parts. Each is imported only when its command is used."""
