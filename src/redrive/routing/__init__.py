"""How consumers are declared: their settings, routers, and dispatch by type."""
