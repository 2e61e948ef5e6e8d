# The same jobs on the work pool `shardfit-kubernetes` and the Ray cluster of infra/kubernetes.
# Copy ../data to s3://shardfit/data. Then, from this folder:
#   prefect --no-prompt deploy --all
pull: []  # the flows come from the installed package

definitions:
  train: &train
    entrypoint: shardfit.flows.train
    schedules: [{cron: "{{ job.cron }}", timezone: "{{ job.timezone }}", slug: job}]
    parameters: {job: "{{ job.keys }}"}
    enforce_parameter_schema: false  # the run names a bad key, where the server names none
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    work_pool: {name: shardfit-kubernetes}
  score: &score
    <<: *train
    entrypoint: shardfit.flows.score
    schedules: [{cron: "{{ job.scoring_cron }}", timezone: "{{ job.timezone }}", slug: job}]
  everywhere: &everywhere
    output: s3://shardfit/runs
    compute.cluster: ray://shardfit-head-svc:10001

deployments:
  - <<: *train
    name: churn-kubernetes
    build: &churn
      - shardfit.flows.deploying.read_job:
          id: job
          file: ../churn.yaml
          set:
            <<: *everywhere
            data.train: s3://shardfit/data/churn.csv
            scoring.data: s3://shardfit/data/customers/{date-1d}.csv
            scoring.out: s3://shardfit/scores/churn/{date}/
  - {<<: *score, name: churn-scores-kubernetes, build: *churn}

  - <<: *train
    name: fraud-kubernetes
    build: &fraud
      - shardfit.flows.deploying.read_job:
          id: job
          file: ../fraud.yaml
          set:
            <<: *everywhere
            data.train: s3://shardfit/data/payments.csv
            scoring.data: s3://shardfit/data/new-payments.csv
            scoring.out: s3://shardfit/scores/fraud/{date}/
  - {<<: *score, name: fraud-scores-kubernetes, build: *fraud}

  - <<: *train
    name: spend-kubernetes
    build: &spend
      - shardfit.flows.deploying.read_job:
          id: job
          file: ../spend.yaml
          set:
            <<: *everywhere
            data.train: s3://shardfit/data/spend.csv
            data.test: s3://shardfit/data/spend-test.csv
            scoring.data: s3://shardfit/data/customers/{date-1d}.csv
            scoring.out: s3://shardfit/scores/spend/{date}/
  - {<<: *score, name: spend-scores-kubernetes, build: *spend}

  - <<: *train
    name: reviews-kubernetes
    build: &reviews
      - shardfit.flows.deploying.read_job:
          id: job
          file: ../reviews.yaml
          set:
            <<: *everywhere
            data.train: s3://shardfit/data/reviews.csv
            scoring.data: s3://shardfit/data/new-reviews.csv
            scoring.out: s3://shardfit/scores/reviews/{date}/
  - {<<: *score, name: reviews-scores-kubernetes, build: *reviews}

  - <<: *train
    name: sensors-kubernetes
    build: &sensors
      - shardfit.flows.deploying.read_job:
          id: job
          file: ../sensors.yaml
          set:
            <<: *everywhere
            data.train: s3://shardfit/data/sensors.csv
            scoring.data: s3://shardfit/data/new-sensors.csv
            scoring.out: s3://shardfit/scores/sensors/{date}/
  - {<<: *score, name: sensors-scores-kubernetes, build: *sensors}
