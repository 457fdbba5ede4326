# The pipeline of the compose stack, and a start for your own.
source: {type: file, path: "${EVENTS_DIRECTORY}/*.jsonl", follow: true}
time: ts
key: pump
features: [pressure, temperature]
incidents: {close_after: 30 events}
metrics: {listen: "${METRICS_LISTEN}"}
state: {dir: "${STATE_DIRECTORY}/pumps"}
