"""A model as a tariff: rating factors, relativities and one-way tables."""
