"""The search for a regular expression in one text, in time proportional to the text's length.

It uses Rust's engine, as `format: regex` does, but through pydantic: a call to polars takes a
thousand times as long as a match, and `check` would have to load it.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter
from pydantic_core import SchemaError

_PYTHON_ESCAPES = {r"\<": "<", r"\>": ">", r"\Z": r"\z"}
"""Escapes that keep the meaning they have in Python, each with Rust's spelling of it."""
_WAYS_OUT = {
    "look-around": "to leave texts out, write `not: {matches: ...}`",
    "backreferences": "write out the alternatives, as in `aa|bb`",
    "size limit": "repeat with `+`, or a narrower class such as `[a-z0-9_]`",
    "repetition": r"write a plain brace as `\{`, and a count as in `{0,3}`",
}


@lru_cache(maxsize=4_096)
def searcher(pattern: str) -> Callable[[str], bool]:
    """A test of whether a text holds the pattern. Raises a ValueError that says what to mend."""
    spelled = re.sub(r"\\.", lambda escape: _PYTHON_ESCAPES.get(escape[0], escape[0]), pattern)
    try:
        adapter: TypeAdapter[str] = TypeAdapter(Annotated[str, StringConstraints(pattern=spelled)])
    except SchemaError as error:
        reason = str(error).splitlines()[-1].rpartition("rror: ")[2].rstrip(".")
        ways = [way for sign, way in _WAYS_OUT.items() if sign in reason]
        raise ValueError("; ".join([f"not a regular expression: {reason}", *ways])) from None
    holds = adapter.validator.isinstance_python
    # `$` matches before a last line break too, which log shippers leave on their messages.
    return lambda text: holds(text) or (text[-1:] == "\n" and holds(text[:-1]))
