"""What the bundled services share: reading settings, serving and calling HTTP, and SQLite and PostgreSQL."""
