"""Absorbed effects, solved from sums by level and by pair of levels."""
