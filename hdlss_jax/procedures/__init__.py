"""Users' ordinary Python on simulated data sets. Nothing here imports JAX, so a worker process starts quickly."""
