"""How each kind of model is estimated, and the one course that every fit follows."""
