"""What the bundled services share: their HTTP set-up and their ways into SQLite and PostgreSQL."""
