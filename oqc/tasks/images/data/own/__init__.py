"""The user's own images. A few fixed conventions are read as they are, and anything else gets a question."""
