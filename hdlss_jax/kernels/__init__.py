"""Arrays in, arrays out. `gram` and `decompose` are public; the submodules are not."""

from hdlss_jax.kernels.public import Decomposition, decompose, gram

__all__ = ["Decomposition", "decompose", "gram"]
