# A topic model, refitted each Sunday.
name: reviews
data:
  train: data/reviews.csv
  text: body
  id: review_id
model:
  algorithm: lda
  topics: 3
gate:
  metric: perplexity
  at_most: 100
schedule: "0 4 * * 0"
scoring:
  cron: "0 8 * * *"
  data: data/new-reviews.csv
  out: scores/reviews/{date}.parquet
