# A random forest, retrained each night. All of a card's rows stay on one side of the split.
name: fraud
data:
  train: data/payments.csv
  target: is_fraud
  group: card
model:
  algorithm: rf
  trees: 100
gate:
  max_loss: 0.01
schedule:
  cron: "0 1 * * *"
  timezone: America/New_York
scoring:
  cron: "0 5 * * *"
  data: data/new-payments.csv
  out: scores/fraud/{date}.csv
  keep: [card]
  explain: true
