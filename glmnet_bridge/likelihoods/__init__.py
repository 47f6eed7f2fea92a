"""How the rows of a response join into one likelihood: independently, in sets, or by risk sets."""
