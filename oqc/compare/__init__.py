"""`oqc compare`: one layer among its rivals, trained as a sweep and placed by the report."""
