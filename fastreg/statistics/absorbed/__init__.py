"""What absorbed effects need of the rows."""
