"""The parts of `redrive demo`: a shop, the payment service that it calls, a screen and a ledger."""
