"""One file for each kind of model. A model takes coefficients, and never a finished fit."""
