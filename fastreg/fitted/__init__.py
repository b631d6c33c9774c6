"""Fitted models as arrays, and the passes that apply them to rows."""
