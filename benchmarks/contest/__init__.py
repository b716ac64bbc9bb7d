"""redrive beside the strongest peers in any language, each at its best."""
