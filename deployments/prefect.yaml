# Retrains and scores the example jobs on the process work pool `shardfit`. From this folder:
#   prefect worker start --pool shardfit --type process
#   prefect --no-prompt deploy --all
# The build step reads each job's keys and schedules, so deploy again after editing a job.
pull: []  # the flows come from the installed package

definitions:
  train: &train
    entrypoint: shardfit.flows.train
    schedules: [{cron: "{{ job.cron }}", timezone: "{{ job.timezone }}", slug: job}]
    parameters: {job: "{{ job.keys }}"}
    enforce_parameter_schema: false  # the run names a bad key, where the server names none
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    work_pool: {name: shardfit}
  score: &score
    <<: *train
    entrypoint: shardfit.flows.score
    schedules: [{cron: "{{ job.scoring_cron }}", timezone: "{{ job.timezone }}", slug: job}]

deployments:
  - <<: *train
    name: churn
    build: &churn
      - shardfit.flows.deploying.read_job: {id: job, file: churn.yaml}
  - {<<: *score, name: churn-scores, build: *churn}

  - <<: *train
    name: fraud
    build: &fraud
      - shardfit.flows.deploying.read_job: {id: job, file: fraud.yaml}
  - {<<: *score, name: fraud-scores, build: *fraud}

  - <<: *train
    name: spend
    build: &spend
      - shardfit.flows.deploying.read_job: {id: job, file: spend.yaml}
  - {<<: *score, name: spend-scores, build: *spend}

  - <<: *train
    name: reviews
    build: &reviews
      - shardfit.flows.deploying.read_job: {id: job, file: reviews.yaml}
  - {<<: *score, name: reviews-scores, build: *reviews}

  - <<: *train
    name: sensors
    build: &sensors
      - shardfit.flows.deploying.read_job: {id: job, file: sensors.yaml}
  - {<<: *score, name: sensors-scores, build: *sensors}
