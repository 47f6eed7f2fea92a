"""Each kind of term: what it learns from the training rows, and its columns on any rows."""
