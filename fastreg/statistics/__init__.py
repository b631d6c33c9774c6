"""Mergeable summaries of rows. They know no solver and no thread."""
