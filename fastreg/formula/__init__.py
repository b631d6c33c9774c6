"""R's formula notation and the expressions inside it. Text is parsed, and never run as Python."""
