"""The loops behind fastreg's backends: numba modules in `cpu`, CUDA source in `cuda`."""
