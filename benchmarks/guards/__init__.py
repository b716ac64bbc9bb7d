"""What a guard adds to a call, beside the libraries that people stack instead."""
