# Boosted trees, retrained each Monday on a moving year. Run make_data.py for its data.
name: churn
data:
  train: data/churn.csv
  target: churned
  positive: ["yes"]
  ignore: [customer_id]
  time: seen_on
  split: time  # so that the gate can find rows which neither model trained on
  filter: "'{date-1y-4w}' <= seen_on < '{date-4w}'"  # a label takes four weeks to mature
model:
  algorithm: gbt
  rounds: 500
  learning_rate: 0.05
gate:
  at_least: 0.7
  max_loss: 0.01
  max_psi: 0.25
schedule:
  cron: "0 2 * * 1"
  timezone: Europe/London
scoring:
  cron: "0 6 * * *"
  data: data/customers/{date-1d}.csv
  out: scores/churn/{date}.parquet
  keep: [customer_id]
  max_psi: 0.25
