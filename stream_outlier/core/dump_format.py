"""The outer layout of `Pipeline.dump()`, and its migration from the formats of earlier releases.

What lies inside one part's state has that part's own version: see `model/state.py`.
"""

from typing import Any, NamedTuple

from stream_outlier.features.conditions import Condition, Where
from stream_outlier.features.graph import FeatureGraph, paths_of
from stream_outlier.model.state import State, nest, pack, unnest, unpack

FORMAT = 2


class Counters(NamedTuple):
    """The pipeline's own state. It is stored by name, so a new counter needs only a default."""

    seq: int
    counted_rows: int
    """The rows that the memory limit has counted."""
    next_memory_check: int
    now: int
    """The watermark of the scored rows, on the clock of most keys."""
    training: bool
    """Whether the last input was history."""


def upgraded(state: State, graph: FeatureGraph) -> State:
    """A dump of any release in the present format. `graph` is that of the pipeline to load it."""
    format = int(state.get("format", 1))
    if format > FORMAT:
        raise ValueError(
            f"this dump has format {format}, and this release reads up to {FORMAT}; upgrade to the "
            "release that wrote it"
        )
    return _from_format_1(state, graph) if format == 1 else state


def _from_format_1(state: State, graph: FeatureGraph) -> State:
    ids = _ids_of_format_1(graph)
    names = {"waiting": "label_join", "chains": "graph"} | ids
    parts = {name: names.get(name, name) for name in unpack(state["stages"])}
    # Windows had a watermark of their own, and were all that told history from live events.
    windowed = "windows" in parts
    training = windowed and bool(state["windows.feed"]["training"][0])
    seq, counted_rows, next_memory_check, now = state["counts"].tolist()
    present = {
        "counters": pack(Counters(seq, counted_rows, next_memory_check, now, training)._asdict()),
        "definitions": pack(_definitions_from_format_1(unpack(state["definitions"]), ids, graph)),
        "parts": pack(list(parts.values())),
        "orphans": state["abandoned"],
        **nest("keys", unnest("keys", state)),
        **nest("watermark", unnest("windows.clock" if windowed else "clock", state)),
    }
    for former, name in parts.items():
        present |= nest(name, unnest(former, state))
    return present


def _definitions_from_format_1(
    stored: dict[str, Any], ids: dict[str, str], graph: FeatureGraph
) -> dict[str, Any]:
    """Format 1 has only the id of each column, so the rest is known only if none has changed."""
    columns = [ids.get(each, each) for each in stored["features"]]
    same, unknown = columns == graph.column_ids, [""] * len(columns)
    return stored | {
        "where": [[field, _without_defaults(each)] for field, each in stored["where"]],
        "features": columns,
        "names": [each.name for each in graph.columns] if same else unknown,
        "inputs": graph.input_ids if same else unknown,
        "scorer_options": stored["scorer"],
        "preset": None,
    }


def _ids_of_format_1(graph: FeatureGraph) -> dict[str, str]:
    """The present id of each step by its former, whose hash took in the defaults of conditions."""
    ids: dict[str, str] = {}
    for chain in graph.chains:
        feature = chain.feature
        source = [feature.field, feature.aggregate or "mean", feature.q, _in_full(feature.where)]
        former = paths_of(feature, graph.context, source)[0]
        ids |= {old.source: new.source for old, new in zip(former, chain.steps, strict=True)}
    return ids


def _in_full(where: Where) -> list[Any]:
    def options_of(condition: Condition) -> dict[str, Any]:
        plain = condition.model_dump(mode="json", include={"one_of", "min", "max", "matches"})
        return plain | {"unless": condition.unless and options_of(condition.unless)}

    return [[field, options_of(where[field])] for field in sorted(where)]


def _without_defaults(condition: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_defaults(value) if name == "unless" else value
        for name, value in condition.items()
        if value not in (None, [])
    }
