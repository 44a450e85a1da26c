"""One replicate, the choice of method and batch size, the driver and the result."""
