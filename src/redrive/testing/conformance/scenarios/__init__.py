"""The scenarios, by subject. `collection.py` says what they may ask for, and makes tests of them."""
