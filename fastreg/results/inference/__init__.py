"""What is inferred from the coefficients: tests, and functions of them with their errors."""
