"""All that JAX and XLA force: float64 calls, barriers, compiling and caches, devices and threads."""
