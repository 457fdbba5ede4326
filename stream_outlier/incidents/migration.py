"""The incident tracker's stored state of version 1, in which a key's record held its only run."""

import numpy as np

from stream_outlier.incidents.anomalies import MOST_RUNS, RUN
from stream_outlier.incidents.stuck import REPEATS
from stream_outlier.model.state import State, pack, unpack


def with_run_pool(state: State) -> State:
    """Move each key's run into the first lane of a page. It learns its footprint as it goes on."""
    keys, stored = state["keys"], state["repeats"]
    running = keys["anomalies"] > 0
    runs = np.zeros((np.count_nonzero(running), MOST_RUNS), RUN)
    for name in set(RUN.names or ()) & set(keys.dtype.names or ()):
        runs[name][:, 0] = keys[name][running]
    runs["faulty_events"] = runs["anomalies"]
    runs["peak_column"][:, 0] = -1
    repeats = np.zeros(stored.shape, REPEATS)
    for name in stored.dtype.names or ():
        repeats[name] = stored[name]
    repeats["lowest"] = repeats["highest"] = stored["value"]
    # What made a feature frozen in that version.
    long_run = stored["run"] >= np.maximum(30, 4 * stored["longest"])
    varied = stored["changes"] >= np.maximum(50, stored["repeats"])
    repeats["frozen"] = long_run & varied & (keys["stuck_events"] > 0)[:, None]
    return state | {
        "pages": running,
        "runs": runs.ravel(),
        "repeats": repeats,
        "open": pack([(place, kind, 0, record) for place, kind, record in unpack(state["open"])]),
        "peaks": pack([(place, 0, features) for place, features in unpack(state["peaks"])]),
    }
