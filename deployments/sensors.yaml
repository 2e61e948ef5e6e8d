# Principal components, refitted each Saturday.
name: sensors
data:
  train: data/sensors.csv
  ignore: [machine]
model:
  algorithm: pca
  components: 2
gate:
  at_least: 0.8  # of the variance
schedule: "0 4 * * 6"
scoring:
  cron: "0 9 * * *"
  data: data/new-sensors.csv
  out: scores/sensors/{date}.parquet
  keep: [machine]
