"""A digest of all that numba compiles into a kernel, which names the kernel's cache folder.

numba checks only a kernel's own file, and would run stale copies of the helpers and constants that
come from other files. The digest is taken from the objects in memory, so it holds for any way of
importing them, for other packages' kernels, and when an upgrade has replaced the files meanwhile.
"""

import hashlib
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# numba brings its own versions of their functions, and keeps a cache for each of its releases.
_PROVIDED_BY_NUMBA = {"builtins", "cmath", "math", "numba", "numpy", "operator", "random"}


def fingerprint(function: Callable[..., Any]) -> str:
    """The digest of a kernel's code, and of every global that it reaches through any helper."""
    parts = "\0".join(_describe(function, set(), set()))
    return hashlib.sha256(parts.encode()).hexdigest()[:16]


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function names, those of its inner functions included."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _describe(value: Any, names: set[str], seen: set[object]) -> Iterator[str]:
    """Text that changes whenever `value` would compile differently. `names` are in use on it."""
    if isinstance(value, ModuleType):
        yield value.__name__
        visit = value, frozenset(names)
        if value.__name__.partition(".")[0] not in _PROVIDED_BY_NUMBA and visit not in seen:
            seen.add(visit)
            yield from _describe_names(vars(value), names, seen)
    elif hasattr(value, "py_func"):  # a kernel, or the dispatcher that has taken its place
        yield from _describe(value.py_func, names, seen)
    elif isinstance(value, FunctionType):
        yield value.__qualname__
        if value not in seen and value.__module__.partition(".")[0] not in _PROVIDED_BY_NUMBA:
            seen.add(value)
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            held = value.__code__, value.__defaults__, cells, vars(value).get("compiler_flags")
            yield from _describe(held, names, seen)
            # numba takes two named tuples of one name and the same types for the same, and would
            # read the fields of an argument from where they used to be.
            classes = (each for each in value.__globals__.values() if isinstance(each, type))
            yield from _describe(tuple(filter(_is_named_tuple, classes)), names, seen)
            yield from _describe_names(value.__globals__, names_in(value.__code__), seen)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_argcount}"
        yield from _describe(value.co_consts, names, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        for item in value:
            yield from _describe(item, names, seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, type):
        yield f"{value} {getattr(value, '_fields', '')} {getattr(value, '__members__', '')}"
        if _is_named_tuple(value):
            inner = filter(_is_named_tuple, value.__annotations__.values())
            yield from _describe(tuple(inner), names, seen)
    else:
        # An object without a repr of its own shows its address, which differs in each process.
        yield repr(value).partition(" at 0x")[0]


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, type) and hasattr(value, "_fields")


def _describe_names(scope: dict[str, Any], names: set[str], seen: set[object]) -> Iterator[str]:
    for name in sorted(names & scope.keys()):
        yield name
        yield from _describe(scope[name], names, seen)
