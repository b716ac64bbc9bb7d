"""`redrive run --workers`: a supervisor, its workers, and what they tell each other."""
