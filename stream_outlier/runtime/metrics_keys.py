"""The few keys that get series of their own: those in an incident, then others up to the cap."""

import heapq
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints
from stream_outlier.jit import kernel
from stream_outlier.records import IncidentRecord
from stream_outlier.results import Results

SCORE_LIFETIME = 300.0
# Many scrapes long, and longer than the shipped rule keeps a short incident firing.
INCIDENT_LIFETIME = 600.0


class Reading(NamedTuple):
    key: dict[str, str]
    seen: float
    score: float
    cutoff: float


class LatestScores:
    """The latest score of up to `limit` keys. A key keeps its place until it falls quiet."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._place_of_code = np.zeros(0, np.int64)
        """Places count from 1, and 0 is none."""
        self._keys: dict[int, dict[str, str]] = {}
        self._named = np.zeros(limit + 1, np.bool_)
        self._latest = np.zeros((limit + 1, 3))
        self._free = np.arange(limit, 0, -1)
        self._rows_to_name = np.zeros(limit, np.int64)

    def observe(self, results: Results, now: float) -> None:
        if (missing := len(results.keys) - len(self._place_of_code)) > 0:
            growth = max(missing, len(self._place_of_code))
            self._place_of_code = np.pad(self._place_of_code, (0, growth))
        if results.evicted:  # Any code may now stand for another key.
            self._named[:] = False
        count = _note_latest(
            (results.key_codes, results.scores, results.cutoffs),
            now,
            self._place_of_code,
            self._free[: self._limit - len(self._keys)],
            self._named,
            self._latest,
            self._rows_to_name,
        )
        if count:
            for code in results.key_codes[self._rows_to_name[:count]].tolist():
                self._keys[int(self._place_of_code[code])] = results.keys[code]

    def expire(self, now: float) -> None:
        quiet = [place for place in self._keys if self._latest[place, 0] < now - SCORE_LIFETIME]
        if not quiet:
            return
        self._place_of_code[np.isin(self._place_of_code, quiet)] = 0
        self._named[quiet] = False
        for place in quiet:
            self._free[self._limit - len(self._keys)] = place
            del self._keys[place]

    def readings(self) -> list[Reading]:
        return [Reading(key, *self._latest[place].tolist()) for place, key in self._keys.items()]


@kernel
def _note_latest(
    rows: tuple[Ints, Floats, Floats],
    now: float,
    place_of_code: Ints,
    free: Ints,
    named: Bools,
    latest: Floats,
    rows_to_name: Ints,
) -> int:
    """Give free places to scored keys, and list one row for each place whose key is not known."""
    codes, scores, cutoffs = rows
    vacancies, count = len(free), 0
    for row in range(len(codes)):
        place = place_of_code[codes[row]]
        if (place == 0 and vacancies == 0) or np.isnan(scores[row]):
            continue
        if place == 0:
            vacancies -= 1
            place = place_of_code[codes[row]] = free[vacancies]
        if not named[place]:
            named[place] = True
            rows_to_name[count] = row
            count += 1
        latest[place, 0] = now
        latest[place, 1] = scores[row]
        latest[place, 2] = cutoffs[row]
    return count


class Sighting(NamedTuple):
    """An incident by the wall clock, which is the one that alert rules go by."""

    incident: IncidentRecord
    fired: float
    resolved: float | None = None


class RecentIncidents:
    """Every open incident, and the last few that resolved, so that no scrape misses a short one."""

    def __init__(self, limit: int) -> None:
        self.open: dict[str, Sighting] = {}
        self._resolved: deque[Sighting] = deque(maxlen=limit + 1)

    def observe(self, incidents: Iterable[IncidentRecord], now: float) -> int:
        """Returns how many fired."""
        fired = 0
        for incident in incidents:
            if incident["status"] == "firing":
                self.open[incident["id"]] = Sighting(incident, now)
                fired += 1
            elif opened := self.open.pop(incident["id"], None):
                self._resolved.append(Sighting(opened.incident, opened.fired, now))
        return fired

    def resume(self, incidents: Iterable[IncidentRecord], now: float) -> None:
        self.open = {each["id"]: Sighting(each, now) for each in incidents} | self.open

    def sightings(self, now: float) -> list[Sighting]:
        oldest = now - INCIDENT_LIFETIME
        recent = (each for each in self._resolved if each.resolved and each.resolved > oldest)
        return [*self.open.values(), *recent]


def most_pressing(sightings: list[Sighting], limit: int) -> tuple[list[Sighting], int]:
    """The incidents of up to `limit` keys, one of each kind, and how many others there are.

    Open ones come first. Among them the newest do, as the older have been named already.
    """
    by_key: dict[tuple[str, ...], dict[str, Sighting]] = {}
    for each in sorted(sightings, key=_urgency):
        by_key.setdefault(tuple(each.incident["key"].values()), {})[each.incident["kind"]] = each
    chosen = heapq.nlargest(
        limit, by_key.values(), lambda kinds: max(map(_urgency, kinds.values()))
    )
    shown = [each for kinds in chosen for each in kinds.values()]
    return shown, sum(map(len, by_key.values())) - len(shown)


def _urgency(sighting: Sighting) -> tuple[bool, float]:
    return sighting.resolved is None, sighting.fired
