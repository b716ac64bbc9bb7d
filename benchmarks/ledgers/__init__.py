"""What redrive and its peers do, under default settings, when things fail."""
