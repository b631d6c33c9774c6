"""The CUDA backend against its targets. `ci/gpu` runs every part; see docs/gpu.md."""
