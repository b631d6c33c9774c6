"""Fits with absorbed effects: a census of the levels, and passes that project them out."""
