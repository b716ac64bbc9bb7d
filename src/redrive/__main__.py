"""Runs the command line, as `python -m redrive`."""

from redrive.cli import main

if __name__ == "__main__":
    main()
