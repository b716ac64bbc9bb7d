"""The console, among very many dead letters."""
