"""Cases, access codes, products and events, and the rules about them. Nothing here calls a store or a service."""
