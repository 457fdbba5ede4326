"""Which options give stored state its meaning, and what is lost when they change."""

from typing import Any

import numpy as np

from stream_outlier.batch import Column
from stream_outlier.config import Config
from stream_outlier.core.key_index import KeyIndex
from stream_outlier.features.conditions import definition_of
from stream_outlier.features.graph import FeatureGraph
from stream_outlier.incidents.options import IncidentOptions
from stream_outlier.incidents.tracker import Incidents
from stream_outlier.kernels.watermark import NEVER
from stream_outlier.model.records import IncidentRecord, rfc3339
from stream_outlier.model.state import State

Definitions = dict[str, Any]

_ROWS = ["aggregate", "where"]
_COLUMNS = [*_ROWS, "features"]
_DEPENDENCIES = {
    "windows": ("open windows", _COLUMNS),
    "scorer": ("the models", [*_COLUMNS, "scorer"]),
    "threshold": ("the cut-offs", [*_COLUMNS, "scorer", "threshold"]),
    "incidents": ("open incidents", _COLUMNS),
    "waiting": ("the events that wait for labels", [*_COLUMNS, "label"]),
    "chains": ("", _COLUMNS),
}


def definitions_of(config: Config, chains: FeatureGraph) -> Definitions:
    return {
        "key": list(config.key),
        # A filter changes what a window means, but not what an event does.
        "where": definition_of(config.where) if config.aggregate else [],
        "aggregate": config.aggregate.every if config.aggregate else None,
        "features": [chain.steps[-1] for chain in chains.chains],
        "label": [config.label.id, config.label.wait] if config.label else None,
        "scorer": config.scorer.definition(),
        "threshold": config.threshold.definition(),
    }


def changes(before: Definitions, now: Definitions) -> set[str]:
    return {section for section in now if before.get(section) != now[section]}


def loss_of(stage: str, changed: set[str]) -> str | None:
    """None if a stage's state survives. Otherwise what to tell the user, which may be nothing."""
    # Any other stage is a transform, whose name is its definition.
    what, sections = _DEPENDENCIES.get(stage, ("the transforms", _ROWS))
    if not (causes := [f"`{section}`" for section in sections if section in changed]):
        return None
    return what and f"{what} start afresh, because {' and '.join(causes)} changed"


def resolve_abandoned(state: State, before: Definitions, now: int) -> list[IncidentRecord]:
    """The closing records of the incidents in a dump that cannot be carried on."""
    columns = [Column("")] * len(before["features"])
    former = Incidents(IncidentOptions(), pipeline="", columns=columns, keys=KeyIndex(()))
    former.reserve(len(state["keys"]))
    former.load(np.arange(len(state["keys"])), state)
    records = former.open_records()
    for record in records:
        record["status"] = "resolved"
        if started := record["started"]:
            ended = started if now <= NEVER else rfc3339(now)
            record["ended"] = max(started, ended, key=lambda time: time.removesuffix("Z"))
    return records
