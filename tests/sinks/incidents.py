"""Incident records for the tests of sinks."""

from stream_outlier.model.results import Results

HOSTILE = "<!channel> & </script> \x1b[2J\x9b\u202e\n"


def feature(name="pressure", value=9.1234, expected=(4.7912, 5.6071), share=0.9, **more):
    return {"name": name, "value": value, "expected": list(expected), "share": share, **more}


def firing(number=7, **changes):
    return {
        "id": f"id-{number}",
        "status": "firing",
        "kind": "anomaly",
        "seq": number,
        "key": {"pump": f"pump-{number}"},
        "started": "2024-05-01T08:00:00Z",
        "ended": None,
        "peak": float(number),
        "count": 1,
        "features": [feature(), feature("temperature", 60.2, (57, 63), 0.1)],
        **changes,
    }


def resolved(number=7, **changes):
    return firing(number, **{"status": "resolved", "ended": "2024-05-01T08:20:00Z", **changes})


def finished(numbers):
    return [record for number in numbers for record in (firing(number), resolved(number))]


def write(sink, *incidents, backlog=False):
    sink.write(Results(incidents=incidents), backlog=backlog)
