# Runs a job on a work pool, from the installed package. `shardfit serve` needs neither this file
# nor a pool. From this folder, with your job's path as the worker sees it:
#   prefect --no-prompt deploy --all
#   prefect worker start --pool shardfit --type process
pull: []
deployments:
  - name: churn
    entrypoint: shardfit.flows.train
    parameters:
      job: /srv/jobs/churn.yaml
    work_pool:
      name: shardfit
    schedules:
      - cron: "0 2 * * 1"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
