"""How the rows of a response join into one likelihood: independently, or in matched sets."""
