"""From a command line to a list of runs, and running them."""
