"""Loops and fallbacks that never make a card wait for the host.

Under XLA a loop that stops on a test of its data copies that test to the host at every turn, and the card stands
idle meanwhile. Inside `without_waits()` such loops take a fixed number of turns. A replicate that needs more, or that
needs a routine which takes one matrix at a time, comes out as NaN, and the driver finishes it on the host.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeVar

from jax import Array

from hdlss_jax.backend.namespace import lax

State = TypeVar("State")

_WITHOUT_WAITS = contextvars.ContextVar("without_waits", default=False)


def avoids_waits() -> bool:
    """Whether the code on this thread is being traced inside `without_waits()`."""
    return _WITHOUT_WAITS.get()


@contextlib.contextmanager
def without_waits() -> Iterator[None]:
    """Trace with fixed loops, and with NaN in place of each fallback."""
    token = _WITHOUT_WAITS.set(True)
    try:
        yield
    finally:
        _WITHOUT_WAITS.reset(token)


def repeated(step: Callable[[State], State], turns: int, state: State) -> State:
    """The state after a fixed number of steps."""
    return lax.fori_loop(0, turns, lambda _, state: step(state), state)


def repeat_while(goes_on: Callable[[State], Array], step: Callable[[State], State], state: State, turns: int) -> State:
    """A `while` loop; or, without waits, this many turns of it. Turns beyond the last that is needed do no harm."""
    return repeated(step, turns, state) if avoids_waits() else lax.while_loop(goes_on, step, state)
