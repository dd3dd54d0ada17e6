"""The run record: its identity, and reading and writing it. No torch."""
