"""A batch's results as one vector, so that they leave a card in one copy.

The arrays lie end to end, each with its replicates first, just as a result holds them. A replicate that the card
could not finish has NaN in the field that `mark_of` names.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax.engine.plan import Layout

MARK = "sine_distance"

Vector = TypeVar("Vector", np.ndarray, Array)
Shapes = Mapping[str, Any]  # a tree of `jax.ShapeDtypeStruct`, whose first axes are the replicates'


def mark_of(layout: Layout) -> str:
    """The field that marks a replicate as unfinished."""
    return MARK if layout.has_pca else "tail_gram"


def layout_shapes(layout: Layout) -> dict[str, jax.ShapeDtypeStruct]:
    """The shapes of the fields that are measured, for one replicate."""
    return {name: jax.ShapeDtypeStruct((1, *layout.sizes.shape(name)), np.float64) for name in layout.fields}


def pack(arrays: Mapping[str, Any]) -> Array:
    """The vector of a tree of arrays."""
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(arrays)])


def unpack(vector: Vector, shapes: Shapes, size: int) -> dict[str, Any]:
    """The tree of arrays in a vector. NumPy's are views of it."""
    leaves: list[jax.ShapeDtypeStruct] = jax.tree.leaves(shapes)
    edges = np.cumsum([0, *(size * math.prod(leaf.shape[1:]) for leaf in leaves)]).tolist()
    parts = zip(leaves, edges, edges[1:], strict=False)
    arrays = [vector[start:stop].reshape(size, *x.shape[1:]) for x, start, stop in parts]
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)
