"""Which kernel streams a plan on a device."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from hdlss_jax._checks import InputError
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.streams import Kernel, sum_rows

KERNELS = ("auto", "xla", "fused")


class Choice(NamedTuple):
    """A kernel's name, why it was chosen, and a hashable function that is called as `sum_rows` is."""

    name: str
    reason: str
    function: Callable[..., Array]


def choose_kernel(request: str, plan: Plan, kernel: Kernel | None, batch: int, device: Any) -> Choice:
    """The kernel for `request`, one of KERNELS. `kernel` is None if the plan streams nothing."""
    if request == "fused":
        raise InputError("kernel='fused' cannot run: it needs a GPU")
    return Choice("xla", "asked for" if request == "xla" else "the device is not a GPU", sum_rows)
