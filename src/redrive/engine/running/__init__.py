"""One try: the workers, the call to the handler, its time-out, and ending it early."""
