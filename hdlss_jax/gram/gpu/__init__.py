"""The fused kernel for NVIDIA GPUs. Only `mosaic` needs jax 0.11 or later."""
