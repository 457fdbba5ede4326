# Two pumps, read every ten seconds. In the sample, pump-2 clogs from 08:30 to 08:45.
source: {type: file, path: samples/sensors.csv}  # add `follow: true` to keep reading as it grows
time: time  # or {field: time, zone: Europe/Berlin} for stamps on a local clock
key: pump  # a model for each
features:
  - flow
  - {field: pressure, range: [0, 16]}  # anything outside is a bad reading, and counts as blank
  - current
  - {field: vibration, direction: high}
