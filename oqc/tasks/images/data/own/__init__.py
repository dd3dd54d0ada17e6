"""The user's own images: working out which are train, which are test, and what their classes are."""
