"""From paths to one table: finding the files, choosing among them, and opening each."""
