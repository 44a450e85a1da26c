"""Ordinary array code, rewritten so that each thread of a card runs it for one replicate.

The draws and the solvers are written for arrays that have an axis of replicates. A Mosaic GPU kernel can only work on
plain vectors, which have one entry in a register of each of its 128 threads. So a function is traced for 128
replicates, and that trace is replayed with each small array taken apart into such vectors. Slicing, stacking and
transposing then cost nothing, since they only change which vector stands where.

Here an array is a table of labels, in which 128 replicates take one place. Each label names a constant, a
number that all the threads share, or a vector. Anything as long as n must be kept in memory, not in an array.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from hdlss_jax.backend import numpy_lax

THREADS = 128  # in a block. An axis whose length is a multiple of this is taken to be the replicates'.

Reference = Any  # to a card's memory. Its class differs between versions of JAX.
Labels = np.ndarray
Entry = Any  # a NumPy number, or a traced array of shape () or (THREADS,)

# What is worked out at once when its operands are constants. That is how masks and indices become known.
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or,
    "not": np.invert, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "convert_element_type": lambda x: x,
}  # fmt: skip
_ELEMENTWISE = {
    *_ON_CONSTANTS, "abs", "bitcast_convert_type", "div", "floor", "integer_pow", "log", "max", "min", "neg", "rem",
    "select_n", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sqrt", "square", "xor",
}  # fmt: skip
_REDUCTIONS = {
    "reduce_sum": (lax.add, 0),
    "reduce_max": (lax.max, -np.inf),
    "reduce_min": (lax.min, np.inf),
    "reduce_or": (lax.bitwise_or, False),
    "reduce_and": (lax.bitwise_and, True),
}
_UNCHANGED = {"copy", "stop_gradient", "optimization_barrier", "hdlss_barrier"}


def _in_vectors(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(size if size % THREADS else size // THREADS for size in sizes)


def _table_shape(variable: Any) -> tuple[int, ...]:
    return _in_vectors(variable.aval.shape)


def _has_replicates(variable: Any) -> bool:
    return _table_shape(variable) != variable.aval.shape


def _is_constant(entry: Entry) -> bool:
    return isinstance(entry, np.generic)


def _floor(x: Array) -> Array:
    """Mosaic has no floor."""
    nearest = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(nearest > x, nearest - 1, nearest)


def _moved(equation: JaxprEqn, tables: Sequence[Labels]) -> list[Labels] | None:
    """The results of a step that only moves entries about, or None for any other step."""
    name, options, x = equation.primitive.name, equation.params, tables[0] if tables else np.zeros(())
    shape = _table_shape(equation.outvars[0])
    if name in _UNCHANGED:
        return list(tables)
    if name in ("reshape", "squeeze"):
        return [x.reshape(shape)]
    if name == "broadcast_in_dim":
        new_axes = [axis for axis in range(len(shape)) if axis not in options["broadcast_dimensions"]]
        return [np.broadcast_to(np.expand_dims(x, new_axes), shape)]
    if name == "transpose":
        return [x.transpose(options["permutation"])]
    if name == "rev":
        return [np.flip(x, options["dimensions"])]
    if name == "slice":
        strides = options["strides"] or [1] * x.ndim
        return [
            x[tuple(map(slice, _in_vectors(options["start_indices"]), _in_vectors(options["limit_indices"]), strides))]
        ]
    if name == "concatenate":
        return [np.concatenate(tables, options["dimension"])]
    if name == "stack":
        return [np.stack(tables, options["axis"])]
    if name == "unstack":
        return [np.asarray(part) for part in np.moveaxis(x, options["axis"], 0)]
    if name == "split":
        return np.split(x, np.cumsum(_in_vectors(options["sizes"]))[:-1], options["axis"])
    if name == "pad":
        return [numpy_lax.pad(x, tables[1].item(), options["padding_config"])]
    return None


class _Replay:
    """Runs a trace entry by entry. `placed` tells the compiler that a vector has one entry in each thread."""

    def __init__(self, placed: Callable[[Array], Array]) -> None:
        self._placed = placed
        self._entries: list[Entry] = []

    def _labels(self, entries: Sequence[Entry], shape: tuple[int, ...]) -> Labels:
        self._entries += entries
        return np.arange(len(self._entries) - len(entries), len(self._entries)).reshape(shape)

    def _read(self, table: Labels) -> list[Entry]:
        return [self._entries[label] for label in table.flat]

    def _taken_apart(self, value: Any, variable: Any) -> Labels:
        """A constant array, or a traced number or vector. A reference to memory gets one label."""
        if hasattr(variable.aval, "inner_aval"):
            return self._labels([value], ())
        shape = _table_shape(variable)
        if isinstance(value, jax.core.Tracer):
            return self._labels([value], shape)
        return self._labels(list(np.asarray(value, variable.aval.dtype).flat), shape)

    def _vector(self, entry: Entry) -> Array:
        return entry if np.shape(entry) else self._placed(lax.broadcast(entry, (THREADS,)))

    def _chosen(self, test: Entry, if_false: Entry, if_true: Entry) -> Entry:
        if _is_constant(test):
            return if_true if test else if_false
        operands = test, if_false, if_true
        return lax.select_n(*(map(self._vector, operands) if any(map(np.shape, operands)) else operands))

    def _each(self, function: Callable[..., Entry], *tables: Labels) -> Labels:
        """A function of matching entries. Entries that a broadcast repeats are computed once."""
        once = functools.cache(lambda *labels: self._labels([function(*(self._entries[i] for i in labels))], ()))
        together = np.broadcast(*tables)
        rows = together if len(tables) > 1 else zip(tables[0].flat, strict=True)
        return np.array([once(*labels) for labels in rows], int).reshape(together.shape)  # type: ignore[misc]

    def _elementwise(self, equation: JaxprEqn, *operands: Entry) -> Entry:
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
        if name in _ON_CONSTANTS and all(map(_is_constant, operands)):
            return np.asarray(_ON_CONSTANTS[name](*operands)).astype(dtype)[()]
        if name == "select_n":
            return self._chosen(*operands)
        if name == "convert_element_type" and operands[0].dtype == np.bool_ != dtype:  # Mosaic may make True −1
            return self._chosen(operands[0], dtype.type(0), dtype.type(1))
        return _floor(*operands) if name == "floor" else equation.primitive.bind(*operands, **equation.params)

    def _over_threads(self, name: str, entry: Entry) -> Entry:
        """Whether something holds in any thread, or in all of them. No other reduction crosses the replicates."""
        if not np.shape(entry):
            return entry
        flags = self._chosen(entry, np.int32(0), np.int32(1))
        return {"reduce_or": jnp.max, "reduce_and": jnp.min}[name](flags) > np.int32(0)  # type: ignore[operator]

    def _reduced(self, equation: JaxprEqn, x: Labels) -> Labels:
        name, axes, aval = equation.primitive.name, equation.params["axes"], equation.invars[0].aval
        combine, empty = _REDUCTIONS[name]
        shape = _table_shape(equation.outvars[0])
        terms = list(np.moveaxis(x, axes, range(len(axes))).reshape(-1, *shape)) if x.size else []
        if not terms:
            return np.broadcast_to(self._labels([aval.dtype.type(empty)], ()), shape)  # type: ignore[attr-defined]
        total = functools.reduce(functools.partial(self._each, combine), map(np.asarray, terms))
        crosses = any(aval.shape[axis] != x.shape[axis] for axis in axes)  # type: ignore[attr-defined]
        return self._each(functools.partial(self._over_threads, name), total) if crosses else total

    def _at_index(
        self, x: Labels, starts: Sequence[Labels], sizes: Sequence[int], result: Callable[[tuple[slice, ...]], Labels]
    ) -> Labels:
        """result(window) for the window of x at `starts`. A start that is not yet known chooses among them all."""
        firsts = [self._read(start)[0] for start in starts]
        choices = [
            [min(int(first), length - size)] if _is_constant(first) else range(length - size + 1)
            for first, length, size in zip(firsts, x.shape, sizes, strict=True)
        ]
        table = None
        for corner in itertools.product(*choices):
            here = result(tuple(slice(at, at + size) for at, size in zip(corner, sizes, strict=True)))
            if table is not None:
                tests = [f >= f.dtype.type(at) for f, at in zip(firsts, corner, strict=True) if not _is_constant(f)]
                reached = functools.reduce(lax.bitwise_and, tests)
                here = self._each(lambda a, b, test=reached: a if a is b else self._chosen(test, a, b), table, here)
            table = here
        assert table is not None
        return table

    def _carried(self, tables: Sequence[Labels], variables: Sequence[Any]) -> list[list[Entry]]:
        """A loop's state. What has an axis of replicates is made into vectors, so that its type stays the same."""
        return [
            [self._vector(entry) if _has_replicates(variable) else entry for entry in self._read(table)]
            for table, variable in zip(tables, variables, strict=True)
        ]

    def _tables(self, state: list[list[Entry]], variables: Sequence[Any]) -> list[Labels]:
        return [self._labels(entries, _table_shape(v)) for entries, v in zip(state, variables, strict=True)]

    def _while(self, equation: JaxprEqn, tables: list[Labels]) -> list[Labels]:
        options, variables = equation.params, equation.outvars
        for_test, for_step = tables[: options["cond_nconsts"]], tables[options["cond_nconsts"] : -len(variables)]

        def goes_on(state: list[list[Entry]]) -> Array:
            return self._read(self.run(options["cond_jaxpr"], for_test + self._tables(state, variables))[0])[0]

        def step(state: list[list[Entry]]) -> list[list[Entry]]:
            return self._carried(self.run(options["body_jaxpr"], for_step + self._tables(state, variables)), variables)

        return self._tables(
            lax.while_loop(goes_on, step, self._carried(tables[-len(variables) :], variables)), variables
        )

    def _scan(self, equation: JaxprEqn, tables: list[Labels]) -> list[Labels]:
        """A loop over memory stays a loop. Any other is short, and is written out."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        # What is scanned over, or stacked up, has one more axis outside the body than inside it.
        scanned = sum(a.aval.ndim > b.ndim for a, b in zip(equation.invars, body.in_avals, strict=True))  # type: ignore[attr-defined]
        variables = [a for a, b in zip(equation.outvars, body.out_avals, strict=True) if a.aval.ndim == b.ndim]  # type: ignore[attr-defined]
        first, last = len(tables) - scanned - len(variables), len(tables) - scanned
        shared, state, items = tables[:first], tables[first:last], tables[last:]
        if body.effects:

            def step(_: Array, state: list[list[Entry]]) -> list[list[Entry]]:
                return self._carried(self.run(body, shared + self._tables(state, variables)), variables)

            start = self._carried(state, variables)
            return self._tables(lax.fori_loop(np.int32(0), np.int32(length), step, start), variables)
        stacked = [np.zeros(_table_shape(variable), int) for variable in equation.outvars[len(state) :]]
        for turn in range(length)[:: -1 if equation.params["reverse"] else 1]:
            results = self.run(body, shared + state + [np.asarray(item[turn]) for item in items])
            state = results[: len(state)]
            for table, row in zip(stacked, results[len(state) :], strict=True):
                table[turn] = row
        return state + stacked

    def _step(self, equation: JaxprEqn, tables: list[Labels]) -> list[Labels]:
        name, options = equation.primitive.name, equation.params
        if name in ("jit", "closed_call", "custom_jvp_call"):
            return self.run(options["jaxpr" if name == "jit" else "call_jaxpr"], tables)
        if name in ("while", "scan"):
            return self._while(equation, tables) if name == "while" else self._scan(equation, tables)
        if equation.effects:  # a read or a write of memory, of one number or one vector
            operands = [
                self._carried([table], [variable])[0][0] if table.ndim else self._read(table)[0]
                for table, variable in zip(tables, equation.invars, strict=True)
            ]
            result = equation.primitive.bind(*operands, **options)
            return [self._taken_apart(result, variable) for variable in equation.outvars]
        if (moved := _moved(equation, tables)) is not None:
            return moved
        output = equation.outvars[0]
        if name in _ELEMENTWISE:
            return [self._each(functools.partial(self._elementwise, equation), *tables)]
        if name in _REDUCTIONS:
            return [self._reduced(equation, tables[0])]
        if name == "iota" and options["shape"][options["dimension"]] < THREADS:
            return [self._taken_apart(np.indices(_table_shape(output))[options["dimension"]], output)]
        if name == "cummin" and not options["axis"] and not options["reverse"]:
            return [np.stack(list(itertools.accumulate(tables[0], functools.partial(self._each, lax.min))))]
        if name == "dynamic_slice":
            return [self._at_index(tables[0], tables[1:], _table_shape(output), tables[0].__getitem__)]
        if name == "dynamic_update_slice":

            def updated(window: tuple[slice, ...]) -> Labels:
                copy = tables[0].copy()
                copy[window] = tables[1]
                return copy

            return [self._at_index(tables[0], tables[2:], tables[1].shape, updated)]
        raise NotImplementedError(f"{name} cannot be run with one replicate in each thread")

    def run(self, program: ClosedJaxpr | Jaxpr, arguments: Sequence[Labels]) -> list[Labels]:
        """The tables of a trace's results, from those of its arguments."""
        steps = getattr(program, "jaxpr", program)
        known = dict(zip(steps.invars, arguments, strict=True))
        for variable, value in zip(steps.constvars, getattr(program, "consts", ()), strict=True):
            known[variable] = self._taken_apart(value, variable)

        def table(atom: Any) -> Labels:
            return self._taken_apart(atom.val, atom) if isinstance(atom, Literal) else known[atom]

        for equation in steps.eqns:
            known.update(zip(equation.outvars, self._step(equation, list(map(table, equation.invars))), strict=True))
        return list(map(table, steps.outvars))


def run_in_registers(work: Callable[[], None], placed: Callable[[Array], Array] = lambda vector: vector) -> None:
    """Do some array work, which reads and writes memory, by steps on single numbers and vectors alone."""
    with np.errstate(all="ignore"):  # constants wrap and overflow as they would on the card
        _Replay(placed).run(jax.make_jaxpr(work)(), [])
