"""Prepares lines for the JSON parser, which is quickest when it can take them all at once."""

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.formats.lines import GOOD, OTHER, QUOTE, SPACE, Bytes, closing_quote, join
from stream_outlier.jit import inlined, kernel
from stream_outlier.limits import MAX_NESTING

_TOO_DEEP, _UNOPENED, _UNCLOSED = range(OTHER, OTHER + 3)
REFUSALS = {
    _TOO_DEEP: ("too_deep", f"the JSON is nested more than {MAX_NESTING} levels deep"),
    _UNOPENED: ("malformed", "not a JSON object: the line does not begin with {"),
    _UNCLOSED: ("malformed", "not a JSON object: the line does not end in }, as if truncated"),
}
_OPEN, _CLOSE, _COLON, _N, _I = b"{}:NI"
_SQUARE = 0x20
"""The one bit by which `[` and `]` differ from `{` and `}`."""
_NAN, _INFINITY, _MINUS_INFINITY = (
    np.frombuffer(word, np.uint8) for word in (b"NaN", b"Infinity", b"-Infinity")
)


@kernel
def survey(data: Bytes, starts: Ints, ends: Ints, kinds: Ints) -> None:
    """Mark the lines that nest too deeply, or do not stand in braces."""
    for line in range(len(starts)):
        if kinds[line] != GOOD:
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
            kinds[line] = _UNOPENED
        elif text[last] != _CLOSE:
            kinds[line] = _UNCLOSED


@kernel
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
def tidied(original: Bytes, starts: Ints, ends: Ints) -> tuple[Bytes, bool]:
    """These lines alone, and whether any had the bare NaN or Infinity that Python writes.

    Each of those becomes an empty string, which is a blank too.
    """
    data, start, changed = join(original, starts, ends), 0, False
    for line in range(len(starts)):
        text = data[start : start + ends[line] - starts[line]]
        start += len(text) + 1
        suspect = False
        for at in range(len(text)):
            suspect |= (text[at] == _N) | (text[at] == _I)
        at = 0
        while suspect and at < len(text):
            if text[at] == QUOTE:
                at = closing_quote(text, at)
            else:
                changed |= (
                    _blank(text, at, _NAN)
                    or _blank(text, at, _INFINITY)
                    or _blank(text, at, _MINUS_INFINITY)
                )
                at += text[at] == QUOTE
            at += 1
    return data, changed


@inlined
def _blank(text: Bytes, at: int, word: Bytes) -> bool:
    """Overwrite the word if it stands here as a value, and not as a name."""
    after = at + len(word)
    if after >= len(text):
        return False
    for place in range(len(word)):
        if text[at + place] != word[place]:
            return False
    while after < len(text) - 1 and text[after] <= SPACE:
        after += 1
    if text[after] == _COLON:
        return False
    for place in range(len(word)):
        text[at + place] = QUOTE if place < 2 else SPACE
    return True
