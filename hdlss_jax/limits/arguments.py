"""Checks on what users pass to `hd.limits` and to its laws."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, brief, check_room, integer
from hdlss_jax.model.spiked import SpikedModel, check_model, is_traced

Size = int | Sequence[int] | None
RandomState = int | np.random.Generator | None


def check_plain_model(model: SpikedModel) -> SpikedModel:
    """`model`, if it is one and holds plain numbers."""
    if is_traced(check_model(model)):
        raise InputError(
            "model holds traced values, but hd.limits runs on NumPy; under jit, use hd.replicate(...).limit"
        )
    return model


def as_numbers(name: str, value: ArrayLike) -> np.ndarray:
    """`value` as a float64 array."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a number or an array of numbers, not {brief(value)}")
    return array.astype(float, copy=False)


def draw_arguments(size: Size, random_state: RandomState, width: int = 1) -> tuple[list[int], np.random.Generator]:
    """The shape and the generator that SciPy's arguments to `rvs` stand for. A draw has `width` numbers."""
    sizes = () if size is None else size if isinstance(size, tuple | list) else (size,)
    shape = [integer("size", entry, 0) for entry in sizes]
    check_room(f"size={brief(size)}", 2 * width * math.prod(shape))
    try:
        return shape, np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(f"random_state must be a seed or a NumPy generator, not {brief(random_state)}") from None
