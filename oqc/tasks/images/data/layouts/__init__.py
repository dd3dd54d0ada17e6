"""The forms in which datasets come. Each reader gives a listing, or None when the files are not its form."""
