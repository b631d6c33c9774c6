"""Benchmarks of fastreg beside its peers: `python -m benchmarks --help`."""
