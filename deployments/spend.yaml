# A neural net for a regression, retrained each month, and judged on a test file.
name: spend
data:
  train: data/spend.csv
  test: data/spend-test.csv
  target: spend
  ignore: [customer_id]
model:
  algorithm: nn
  hidden: [32]
gate:
  metric: mae
  max_loss: 0.5
schedule: "0 3 1 * *"
scoring:
  cron: "0 7 * * 1"
  data: data/customers/{date-1d}.csv
  out: scores/spend/{date}.parquet
  keep: [customer_id]
