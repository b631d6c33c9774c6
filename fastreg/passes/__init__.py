"""Reading the data once: jobs, threads and clusters."""
