"""Serial numba kernels that release the GIL. Callers supply the threads and all memory."""
