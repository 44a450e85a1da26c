"""Reading files and dual PCA. Nothing here needs JAX."""
