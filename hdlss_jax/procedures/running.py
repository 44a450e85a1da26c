"""Running procedures on a range of replicates, here or in a pool of processes."""

import contextlib
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.procedures.procedure import Answers, DataSet, Procedure

Shapes = dict[str, tuple[int, ...]]


class Source(Protocol):
    """What makes one cell's data sets, from any arrays of the engine's that it needs."""

    @property
    def data_sets(self) -> Callable[..., Iterator[DataSet]]:
        """Called with the seed, a range of replicates and those arrays."""


class Form(NamedTuple):
    """The shapes of a procedure's values and truths in one cell."""

    values: Shapes
    truths: Shapes

    @classmethod
    def of(cls, values: Answers, truths: Answers) -> "Form":
        """That of one replicate's answers."""
        return cls(*({key: x.shape for key, x in part.items()} for part in (values, truths)))


class Part(NamedTuple):
    """Some replicates of one cell, for the procedures that share one kind of data set."""

    source: Source
    procedures: Mapping[str, Procedure]
    forms: Mapping[str, Form]
    seed: int
    replicates: range
    arrays: tuple[np.ndarray, ...]


class Outcome(NamedTuple):
    """A part's values and truths, with replicates first and NaN where it failed; and each failure's message."""

    values: Answers
    truths: Answers
    failures: dict[str, dict[int, str]]


def describe_error(error: Exception) -> str:
    """An error in one line."""
    return " ".join((str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}").split())


def run_part(part: Part) -> Outcome:
    """Every procedure on every data set. Only one data set is held at a time."""

    def blank(shapes: Iterable[Shapes]) -> Answers:
        return {key: np.full((len(part.replicates), *shape), np.nan) for own in shapes for key, shape in own.items()}

    forms = [part.forms[name] for name in part.procedures]
    outcome = Outcome(blank(x.values for x in forms), blank(x.truths for x in forms), {x: {} for x in part.procedures})
    last = list(part.procedures)[-1]
    for row, data in enumerate(part.source.data_sets(part.seed, part.replicates, *part.arrays)):
        for name, procedure in part.procedures.items():
            try:
                values, truths = procedure.answers(name, data if name == last else data.copy())
                if (form := Form.of(values, truths)) != part.forms[name]:
                    raise InputError(
                        f"its answer has the shapes {form.values}, and not {part.forms[name].values} as before"
                    )
            except Exception as error:
                outcome.failures[name][data.replicate] = describe_error(error)
                continue
            for arrays, answers in ((outcome.values, values), (outcome.truths, truths)):
                for key, answer in answers.items():
                    arrays[key][row] = answer
    return outcome


def can_be_sent(*things: object) -> bool:
    """Whether another process would get these as they are. An open file or a lock, say, cannot be sent."""
    import cloudpickle

    try:
        with warnings.catch_warnings(action="error"):  # a custom law warns if its function has changed since
            pickle.loads(cloudpickle.dumps(things))
    except Exception:
        return False
    return True


@contextlib.contextmanager
def runner(processes: int) -> Iterator[Callable[[Sequence[Part]], Iterable[Outcome]]]:
    """A function that runs parts and gives their outcomes in order: in this process, or in a pool of several."""
    if processes == 1:
        yield lambda parts: map(run_part, parts)
        return
    import joblib

    with (
        joblib.parallel_config("loky", inner_max_num_threads=1),
        joblib.Parallel(processes, batch_size=1, max_nbytes=None) as pool,
    ):
        yield lambda parts: pool(map(joblib.delayed(run_part), parts))
