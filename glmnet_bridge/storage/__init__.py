"""The file format: its container, its schema, and the migration of older files."""
