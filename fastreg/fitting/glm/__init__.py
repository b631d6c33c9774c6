"""Generalised linear and multinomial models, by reweighted passes."""
