"""A user's JAX function, frozen as the program that it computes at one moment.

A Python function can change while it stays the same object: a loop moves on, or an array that it reads is edited.
So it is traced once, and from then on only that trace is run, compared and cached.
"""

import dis
import functools
import hashlib
import secrets
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from hdlss_jax._checks import InputError
from hdlss_jax.backend.namespace import in_jax


def _with_inner(program: ClosedJaxpr | Jaxpr) -> Iterator[ClosedJaxpr | Jaxpr]:
    """A program, and those inside its calls, loops and branches."""
    yield program
    for equation in program.eqns:
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _with_inner(inner)


def _constants(program: ClosedJaxpr | Jaxpr) -> Iterator[object]:
    yield from getattr(program, "consts", ())
    yield from (atom.val for atom in getattr(program, "jaxpr", program).outvars if isinstance(atom, Literal))
    for equation in program.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _as_bytes(constant: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()


def _fixed_indices(program: Any) -> Iterator[tuple[np.ndarray, int, int]]:
    """Each index that does not depend on the arguments, with the length of its axis and how many entries it takes."""
    known = dict(zip(getattr(program, "jaxpr", program).constvars, getattr(program, "consts", ()), strict=False))
    makers = {output: equation for equation in program.eqns for output in equation.outvars}

    @functools.cache
    def is_fixed(variable: Any) -> bool:
        return variable in known or (variable in makers and all_fixed(makers[variable].invars))

    def all_fixed(atoms: list[Any]) -> bool:
        return all(isinstance(atom, Literal) or is_fixed(atom) for atom in atoms)

    def value(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return atom.val
        if atom not in known:
            maker = makers[atom]
            inputs = [variable for variable in maker.invars if not isinstance(variable, Literal)]
            step = getattr(program, "jaxpr", program).replace(
                constvars=[], invars=inputs, outvars=maker.outvars, eqns=[maker]
            )
            known.update(zip(maker.outvars, jax.core.eval_jaxpr(step, [], *map(value, inputs)), strict=True))
        return known[atom]

    for equation in filter(_indexes_without_a_check, program.eqns):
        if all_fixed(equation.invars[1:]):
            indices = [np.asarray(value(atom)) for atom in equation.invars[1:]]
            axes = range(len(indices))
            if equation.primitive.name == "gather":
                indices, axes = (
                    list(np.moveaxis(indices[0], -1, 0)),
                    equation.params["dimension_numbers"].start_index_map,
                )
            for index, axis in zip(indices, axes, strict=True):
                yield index, equation.invars[0].aval.shape[axis], equation.params["slice_sizes"][axis]


def _indexes_without_a_check(equation: JaxprEqn) -> bool:
    """Whether this is plain indexing, for which JAX gives the nearest entry in place of one that is not there."""
    if equation.primitive.name == "gather":
        return equation.params["mode"] == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return equation.primitive.name == "dynamic_slice"


def _offence(error: Exception) -> str:
    """What a user's function did that cannot be traced. It is read from the code, as there may be no source."""
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return "it branches on a traced value"
    frames = list(traceback.walk_tb(error.__traceback__))
    ours = ("jax", "jaxlib", "numpy", "scipy", "sklearn", "pandas", "hdlss_jax")
    theirs = [frame for frame, _ in frames if frame.f_globals.get("__name__", "").partition(".")[0] not in ours]
    if not theirs:
        return ""
    steps = list(dis.get_instructions(theirs[-1].f_code))
    call = next((step.positions for step in reversed(steps) if step.offset <= theirs[-1].f_lasti), None)
    where = call and (call.lineno, call.col_offset)
    loads = [x for x in steps if x.opname.startswith("LOAD_") and x.positions and x.positions[::2] == where]
    return f"it calls {'.'.join(str(step.argval) for step in loads)}" if loads else ""


class Program:
    """A function, traced for arguments of the given shapes. Programs that compute the same are equal.

    Attributes:
        digest: of the code that it compiles to, and of the constants that it reads. Study files store this.
        shapes: of its results.
    """

    def __init__(self, name: str, function: Callable[..., object], *shapes: object, remedy: str = "") -> None:
        with in_jax(), jax.core.eval_context():  # apart from any trace that the caller is in
            try:
                traced = jax.jit(lambda *x: function(*x)).trace(*shapes)
                constants = list(map(_as_bytes, _constants(traced.jaxpr)))
            except (jax.errors.JAXTypeError, jax.errors.TracerArrayConversionError) as error:
                rule = f"{name} must be written with jax.numpy, and must not close over traced values"
                raise InputError("; ".join(filter(None, [rule, _offence(error), remedy]))) from error
            for part in _with_inner(traced.jaxpr):
                for index, length, taken in _fixed_indices(part):
                    if np.any((index < 0) | (index + taken > length)):
                        worst = index.min() - length if index.min() < 0 else index.max() + taken - 1
                        raise InputError(
                            f"{name} uses index {worst}, which is out of range for an axis of length {length}"
                        )
            text = traced.lower(lowering_platforms=("cpu",)).as_text()  # it leaves out large constants
            self._steps = traced.jaxpr.jaxpr
            self._constants = [x if isinstance(x, jax.Array) else np.array(x) for x in traced.jaxpr.consts]
        self.shapes = traced.out_info
        self.calls_lapack = "lapack_" in text
        self.calls_python = "python_cpu_callback" in text  # what that does cannot be seen, so it matches nothing
        seen = secrets.token_bytes(8) if self.calls_python else b"".join([text.encode(), *constants])
        self.digest = hashlib.sha256(seen).hexdigest()[:16]

    def __call__(self, *arguments: object) -> Any:
        results = jax.core.eval_jaxpr(self._steps, self._constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)

    def entries_read(self, argument: int, axis: int) -> int:
        """How many leading entries along one axis of an argument can matter. Arguments are numbered as leaves."""
        variable: Any = self._steps.invars[argument]
        length = variable.aval.shape[axis]
        readers = [equation for equation in self._steps.eqns if any(atom is variable for atom in equation.invars)]
        ends = [x.params["limit_indices"][axis] if x.primitive.name == "slice" else length for x in readers]
        return length if any(atom is variable for atom in self._steps.outvars) else max(ends, default=0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Program({self.digest})"
