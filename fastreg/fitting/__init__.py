"""The fitting functions."""
