"""A formula's text, read before any value is looked at."""
