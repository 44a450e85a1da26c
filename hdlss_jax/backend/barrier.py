"""A barrier to XLA's fusion that holds on every supported JAX, under the caller's own `jit` too."""

from typing import Any, TypeVar

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from hdlss_jax.backend.namespace import is_numpy

Tree = TypeVar("Tree")  # an array, or tuples, lists and dictionaries of them


def computed_once(x: Tree) -> Tree:
    """x, computed once. XLA would otherwise repeat the work inside each loop that reads it."""
    if is_numpy():
        return x
    return lax.optimization_barrier(x) if jax.__version_info__ >= (0, 11) else jax.tree.map(_BARRIER.bind, x)


_plain = mlir.lower_fun(lax.optimization_barrier, multiple_results=False)


def _on_a_cpu(context: mlir.LoweringRuleContext, x: Any) -> Any:
    """Before 0.11 the CPU compiler drops a plain barrier ahead of fusion. It keeps a dependency on a token."""
    from jaxlib.mlir.dialects import mhlo, stablehlo

    if context.module_context.lowering_parameters.for_export:  # which allows only StableHLO
        return _plain(context, x)
    return [mhlo.add_dependency(x, stablehlo.create_token())]


_BARRIER = Primitive("hdlss_barrier")
_BARRIER.def_impl(lambda x: x)
_BARRIER.def_abstract_eval(lambda x: x)
batching.defvectorized(_BARRIER)
ad.deflinear2(_BARRIER, lambda cotangent, _: [cotangent])
mlir.register_lowering(_BARRIER, _plain)
mlir.register_lowering(_BARRIER, _on_a_cpu, platform="cpu")
