# An example job. docs/job-keys.md lists every key.
name: churn
data:
  train: data/churn.csv
  valid: 0.2
  test: data/later.csv
  target: churned
  positive: ["yes"]
  ignore: [customer_id]
model:
  algorithm: gbt
  rounds: 500
  learning_rate: 0.05
export: [onnx]
output: runs/
