"""Robust covariances, each from one more pass over the scores."""
