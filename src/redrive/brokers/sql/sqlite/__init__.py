"""The SQL broker in a SQLite file, for the processes of one machine."""
