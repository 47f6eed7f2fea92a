"""What a fit knows, composed of the parts that it holds."""
