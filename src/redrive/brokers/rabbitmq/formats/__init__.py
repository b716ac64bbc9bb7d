"""What redrive keeps in a message's headers. No I/O."""
