"""Passes over the data, the mergeable sums that they make, and the solve."""
