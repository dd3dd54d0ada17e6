"""The mathematics, with torch alone. A `host` is a base layer: a feed-forward layer without its output matrix."""
