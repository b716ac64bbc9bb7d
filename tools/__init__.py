"""Tools for developing redrive: the test command, real servers, Java peers and the chaos run."""
