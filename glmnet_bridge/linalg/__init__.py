"""Design matrices in blocks, the solves on their Grams, and the threads that share the work."""
