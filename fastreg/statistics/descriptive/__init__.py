"""Statistics that describe columns or predictions, and from which no model is solved."""
