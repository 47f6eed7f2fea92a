"""Tables and columns of any library, and the rows of them that are used."""
