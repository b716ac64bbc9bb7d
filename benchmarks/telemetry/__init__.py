"""What metrics and traces cost a consumer."""
