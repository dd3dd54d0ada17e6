"""Settings -> a trained model and its run record."""
