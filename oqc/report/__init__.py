"""From run records to statistics, tables, claims, figures and the report page. No torch."""
