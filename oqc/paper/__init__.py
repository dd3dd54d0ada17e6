"""All that knows of the OQC paper: its figures, its two tables, its claims and their verdicts, the results page."""
