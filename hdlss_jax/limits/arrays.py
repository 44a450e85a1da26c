"""Users' arrays: their type."""

from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief


def as_numbers(name: str, value: Any) -> np.ndarray:
    """`value` as a float64 array."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a number or an array of numbers, not {brief(value)}")
    return array.astype(float, copy=False)
