"""What middleware, a dependency and dispatch by type cost a consumer."""
