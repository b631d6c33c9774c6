"""Features in combination, through every source, beside the obvious alternative."""
