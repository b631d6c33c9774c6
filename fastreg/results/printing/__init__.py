"""What is printed of results: a summary of one, and a table of several."""
