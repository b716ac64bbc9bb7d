"""What redrive and its peers do in ordinary incidents, with default settings and with tuned ones."""
