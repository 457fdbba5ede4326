"""Prepares lines for the JSON parser, whose refusals are slow, and which takes no NaN."""

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.formats.lines import GOOD, NEWLINE, OTHER, QUOTE, SPACE, Bytes, Refusals
from stream_outlier.formats.spans import append, closing_quote
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.model.limits import MAX_NESTING

_TOO_DEEP, _ARRAY, _UNOPENED, _UNCLOSED = range(OTHER, OTHER + 4)
REFUSALS: Refusals = {
    _TOO_DEEP: ("too_deep", f"the JSON is nested more than {MAX_NESTING} levels deep"),
    _ARRAY: ("malformed", "not a JSON object: if it is an array, `jq -c '.[]'` makes it lines"),
    _UNOPENED: ("malformed", "not a JSON object: the line does not begin with {"),
    _UNCLOSED: ("malformed", "not a JSON object: the line does not end in }, as if truncated"),
}
_OPEN, _CLOSE, _N, _A, _I, _Y = b"{}NaIy"
_SQUARE = 0x20
"""The one bit by which `[` and `]` differ from `{` and `}`."""
_NULL, _NAN, _INFINITY, _MINUS_INFINITY = (
    np.frombuffer(word, np.uint8) for word in (b"null", b"NaN", b"Infinity", b"-Infinity")
)


@lean
def survey(data: Bytes, starts: Ints, ends: Ints, kinds: Ints) -> bool:
    """Mark the lines that nest too deeply, or do not stand in braces.

    Returns whether the data is tidy: only good lines, with no byte-order mark and no NaN.
    """
    tidy = not _may_hold_nan(data)
    for line in range(len(starts)):
        if kinds[line] != GOOD:
            tidy = False
            continue
        text = data[starts[line] : ends[line]]
        first, last, opened = 0, len(text) - 1, np.int32(0)
        for at in range(len(text)):
            opened = np.int32(opened + (text[at] | _SQUARE == _OPEN))
        while first < last and text[first] <= SPACE:
            first += 1
        while first < last and text[last] <= SPACE:
            last -= 1
        if opened > MAX_NESTING and _depth(text) > MAX_NESTING:
            kinds[line] = _TOO_DEEP
        elif text[first] != _OPEN:
            kinds[line] = _ARRAY if text[first] | _SQUARE == _OPEN else _UNOPENED
        elif text[last] != _CLOSE:
            kinds[line] = _UNCLOSED
        tidy &= kinds[line] == GOOD and (not starts[line] or data[starts[line] - 1] == NEWLINE)
    return tidy


@lean
def _depth(text: Bytes) -> int:
    depth = deepest = at = 0
    while at < len(text):
        if text[at] == QUOTE:
            at = closing_quote(text, at)
        else:
            depth += int(text[at] | _SQUARE == _OPEN) - int(text[at] | _SQUARE == _CLOSE)
            deepest = max(deepest, depth)
        at += 1
    return deepest


@kernel
def tidied(data: Bytes, starts: Ints, ends: Ints) -> Bytes:
    """These lines alone, with null for the bare NaN and Infinity that Python writes."""
    tidy, filled = np.empty(len(data) * len(_NULL) // len(_NAN) + 1, np.uint8), 0
    for line in range(len(starts)):
        text = data[starts[line] : ends[line]]
        copied = at = 0
        suspect = _may_hold_nan(text)
        while suspect and at < len(text):
            if text[at] == QUOTE:
                at = closing_quote(text, at) + 1
                continue
            size = _match(text, at, _NAN) + _match(text, at, _INFINITY)
            size += _match(text, at, _MINUS_INFINITY)
            if size:
                filled = append(tidy, append(tidy, filled, text[copied:at]), _NULL)
                copied = at + size
            at += max(size, 1)
        filled = append(tidy, filled, text[copied:]) + 1
        tidy[filled - 1] = NEWLINE
    return tidy[:filled]


@inlined
def _may_hold_nan(text: Bytes) -> bool:
    """A test for NaN and Infinity that has no branch, and so takes many bytes at a time."""
    found = False
    for at in range(len(text) - 2):
        found |= (text[at] == _N) & (text[at + 1] == _A) & (text[at + 2] == _N)
    for at in range(len(text) - 7):
        found |= (text[at] == _I) & (text[at + 7] == _Y)
    return found


@inlined
def _match(text: Bytes, at: int, word: Bytes) -> int:
    """The length of the word if it stands here, and otherwise zero."""
    same = 0
    while same < len(word) and at + same < len(text) and text[at + same] == word[same]:
        same += 1
    return same if same == len(word) else 0
