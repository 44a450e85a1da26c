"""Ways to get the tail's Gram matrix T: streamed, Wishart and binned."""
