"""Figures from the records. Each is named and captioned at once, and drawn only when it is written."""
