"""Maths on arrays."""
