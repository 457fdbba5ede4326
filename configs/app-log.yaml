# An application's JSON log, which has no numbers. In the sample, its database times out for three
# minutes from 06:50.
source: {type: file, path: samples/app-log.jsonl}  # add `follow: true` to keep reading as it grows
time: ts
aggregate: 10s  # the sample lasts an hour; most services do better with 1m
features:
  - {name: lines, aggregate: count}
  - {name: missing lines, aggregate: count, transforms: [absence], direction: high, min_deviation: 30}
  - name: error share
    aggregate: share
    where: {level: [error, fatal]}
    direction: high
    min_deviation: 0.4  # a window has only five lines here; 0.05 suits a busy one
  - {name: warnings, aggregate: count, where: {level: warn}, direction: high, min_deviation: 3}
incidents: {close_after: 10 events}
