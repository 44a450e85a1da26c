"""Telling an edited Python function from the one that a study file was made with."""

import functools
import hashlib
import pickle
import secrets
import sys
import sysconfig
import types
from collections.abc import Iterator

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def _is_from_a_library(thing: types.FunctionType | type) -> bool:
    """Installed code is known by its name, so that upgrading a library does not count as an edit."""
    module = sys.modules.get(thing.__module__)
    if module is None or thing.__module__ == "__main__":
        return False
    path = getattr(module, "__file__", None)
    return path is None or path.startswith(_LIBRARIES) or thing.__module__.startswith("hdlss_jax.")


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _function_parts(function: types.FunctionType) -> Iterator[object]:
    names = sorted(_names(function.__code__))
    read = [function.__globals__[name] for name in names if name in function.__globals__]
    read += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    yield function.__code__, function.__defaults__, function.__kwdefaults__, read
    for module in read:  # what it calls in a module of the user's own
        if isinstance(module, types.ModuleType) and not getattr(module, "__file__", _LIBRARIES[0]).startswith(
            _LIBRARIES
        ):
            yield [vars(module)[name] for name in names if name in vars(module) and module.__name__ != "hdlss_jax"]


def _pieces(thing: object, seen: dict[int, object]) -> Iterator[bytes]:
    if thing is None or isinstance(thing, bool | int | float | complex | str | bytes):
        yield repr(thing).encode()
        return
    if id(thing) in seen and isinstance(thing, types.FunctionType | type | dict | list):  # it may contain itself
        return
    seen[id(thing)] = thing
    parts: object
    if isinstance(thing, types.ModuleType):
        parts = thing.__name__
    elif isinstance(thing, types.CodeType):  # without its lines, so that comments and layout do not count
        parts = thing.co_code, thing.co_consts, thing.co_names
    elif isinstance(thing, types.FunctionType | type) and _is_from_a_library(thing):
        cells = getattr(thing, "__closure__", None) or ()  # a library's decorator may hold the user's function
        held = [cell.cell_contents for cell in cells if cell != types.CellType()]
        parts = thing.__module__, thing.__qualname__, [x for x in held if isinstance(x, types.FunctionType)]
    elif isinstance(thing, types.FunctionType):
        parts = list(_function_parts(thing))
    elif isinstance(thing, type):
        kinds = types.FunctionType | staticmethod | classmethod | property | int | float | str | tuple
        parts = (
            thing.__bases__,
            {key: x for key, x in vars(thing).items() if isinstance(x, kinds) and "line" not in key},
        )
    elif isinstance(thing, functools.partial):
        parts = thing.func, thing.args, thing.keywords
    elif isinstance(thing, property):
        parts = thing.fget
    elif hasattr(thing, "__wrapped__") or isinstance(thing, types.MethodType):
        parts = getattr(thing, "__wrapped__", None) or (thing.__func__, thing.__self__)  # type: ignore[attr-defined]
    elif type(thing) in (tuple, list):
        yield f"{len(thing)}".encode()  # type: ignore[arg-type]
        for item in thing:  # type: ignore[attr-defined]
            yield from _pieces(item, seen)
        return
    elif isinstance(thing, dict):
        parts = list(thing.items())
    elif isinstance(thing, set | frozenset):
        parts = sorted(map(code_digest, thing))
    else:
        parts = _state(thing)
    yield from _pieces(parts, seen)


def _state(thing: object) -> object:
    """An object as pickling sees it, but with its functions and classes left to be looked into."""
    if hasattr(thing, "tobytes") and getattr(thing, "dtype", object) != object:  # noqa: E721
        return getattr(thing, "shape", None), str(thing.dtype), hashlib.sha256(thing.tobytes()).digest()  # type: ignore[attr-defined]
    try:
        reduced = thing.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except (TypeError, pickle.PicklingError):
        return getattr(thing, "__name__", None) or secrets.token_bytes(8)  # what cannot be seen matches nothing
    return reduced if isinstance(reduced, str) else [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def code_digest(function: object) -> str:
    """A digest of a function's code, and of all that it reads: its closure, its globals, and the user's other code."""
    return hashlib.sha256(b"\0".join(_pieces(function, {}))).hexdigest()[:16]
