"""The queues, exchanges and bindings that an app needs, and whether the broker has them."""
