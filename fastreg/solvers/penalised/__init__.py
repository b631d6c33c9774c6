"""Penalised problems: least squares from a Gram, and any loss from passes of gradients."""
