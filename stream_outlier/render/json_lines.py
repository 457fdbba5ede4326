"""Records as JSONL, for sinks and for replies."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import Bools, Ints
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.model.results import Results

Bytes = NDArray[np.uint8]

encode_lines = msgspec.json.Encoder().encode_lines


def score_lines(results: Results) -> bytes:
    """`score_records` as JSONL, without a dict for each: whole columns are encoded, then woven."""
    if not len(results):
        return b""
    codes, key_numbers = np.unique(results.key_codes, return_inverse=True)
    times = [] if results.times is None else results.times.astype("datetime64[us]").tolist()
    columns = (
        range(results.first_seq, results.first_seq + len(results)),
        times,
        [results.keys[code] for code in codes.tolist()],
        results.scores.tolist(),
    )
    seqs, stamps, keys, scores = (np.frombuffer(encode_lines(each), np.uint8) for each in columns)
    return _weave(seqs, stamps, keys, key_numbers, scores, results.anomalous).tobytes()


def _text(literal: str) -> Bytes:
    return np.frombuffer(f"{literal}\n".encode(), np.uint8)


_SEQ, _TIME, _KEY, _SCORE = map(_text, ('{"seq":', ',"time":', ',"key":', ',"score":'))
_NULL, _UTC, _TRUE, _FALSE = map(_text, ("null", 'Z"', ',"anomaly":true}', ',"anomaly":false}'))
_MOST_AROUND_COLUMNS = 64
_NEWLINE = ord("\n")


@kernel
def _weave(
    seqs: Bytes, times: Bytes, keys: Bytes, key_numbers: Ints, scores: Bytes, anomalous: Bools
) -> Bytes:
    """Each column holds one JSON value a line. `keys` holds each distinct key once."""
    key_starts = np.zeros(len(key_numbers) + 1, np.int64)
    distinct = 0
    for place in range(len(keys)):
        if keys[place] == _NEWLINE:
            distinct += 1
            key_starts[distinct] = place + 1
    size = len(seqs) + len(times) + len(scores)
    for number in key_numbers:
        size += _MOST_AROUND_COLUMNS + key_starts[number + 1] - key_starts[number]
    out = np.empty(size, np.uint8)
    end = seq = time = score = 0
    for row, number in enumerate(key_numbers):
        end, _ = _copy_line(out, end, _SEQ, 0)
        end, seq = _copy_line(out, end, seqs, seq)
        end, _ = _copy_line(out, end, _TIME, 0)
        if len(times):
            end, time = _copy_line(out, end, times, time)
            end, _ = _copy_line(out, end - 1, _UTC, 0)  # Over the closing quote.
        else:
            end, _ = _copy_line(out, end, _NULL, 0)
        end, _ = _copy_line(out, end, _KEY, 0)
        end, _ = _copy_line(out, end, keys, key_starts[number])
        end, _ = _copy_line(out, end, _SCORE, 0)
        end, score = _copy_line(out, end, scores, score)
        end, _ = _copy_line(out, end, _TRUE if anomalous[row] else _FALSE, 0)
        out[end] = _NEWLINE
        end += 1
    return out[:end]


@inlined
def _copy_line(out: Bytes, end: int, text: Bytes, start: int) -> tuple[int, int]:
    """Copy a line without its newline. Returns the new end, and where the next line starts."""
    while text[start] != _NEWLINE:
        out[end] = text[start]
        end += 1
        start += 1
    return end, start + 1
