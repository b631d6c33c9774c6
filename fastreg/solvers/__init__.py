"""From statistics to coefficients. Solvers see no rows."""
