# Hourly flow through a water main, from river's WaterFlow data. `make demo` runs it.
time: Time
features:
  - {field: "Water flow [l/s]", name: flow}
