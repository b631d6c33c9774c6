"""The public fitting functions: their keywords, checked, and their results."""
