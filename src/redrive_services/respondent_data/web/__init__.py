"""What respondents' requests do, and how they are answered."""
