"""`oqc compare`: trains one layer and its baselines as a sweep, and ranks them."""
