"""A fit's prediction as one expression, which is then written as SQL or as Python for one row."""
