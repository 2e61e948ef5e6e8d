"""evaluate: metrics and drift of each set, from scoring its rows as users will."""

from collections import Counter

from shardfit.cache import Step, StepResult, Summary
from shardfit.code_version import code_version
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.fields.unseen import count_unseen
from shardfit.model import read_parts
from shardfit.report import baseline
from shardfit.report.baseline import Baseline, Histogram, ScoreDeciles, baseline_file
from shardfit.report.drift import DriftTally
from shardfit.report.metrics import Scorecards
from shardfit.store import Draft, to_json


def plan(prepared: StepResult, trained: StepResult) -> Step:
    def evaluate(draft: Draft) -> Summary:
        return _evaluate(PreparedTable.open(prepared.folder), trained, draft)

    inputs = {"the prepared table": prepared.key, "the model": trained.key}
    return Step("evaluate", evaluate, code_version(__name__), {}, inputs)


def _evaluate(table: PreparedTable, trained: StepResult, draft: Draft) -> Summary:
    _, fields, learned = read_parts(trained.folder)
    # A model is surer of the rows that it trained on than it will be of any others.
    usual_set = "valid" if "valid" in table.shards else "train"
    usual_scores: list[Histogram] = []
    metrics: dict[str, dict[str, float]] = {}
    unseen, drift = {}, {}
    for set_name in (name for name in ("train", "valid", "test") if name in table.shards):
        scorecards = Scorecards(fields.target, trained.summary.get("loss"))
        deciles, unseen[set_name] = ScoreDeciles(fields.target), Counter[str]()
        tally = DriftTally(fields, Baseline.of(fields, table.negative_sample, usual_scores))
        for rows in table.read(set_name):
            columns = [as_column(rows.column(name)) for name in fields.feature_names]
            unseen[set_name] += count_unseen(fields.features, columns)
            predicted = learned.predict(fields, columns)
            targets = [own.encode(rows.column(own.name)) for own in fields.target.each]
            scorecards.add(predicted, targets, table.weights(rows))
            if set_name == usual_set:
                deciles.add(predicted, table.stand_for(rows))
            if set_name != "train":
                tally.add(columns, predicted, None)
        metrics[set_name] = scorecards.result()
        if found := tally.result():
            drift[set_name] = found
        if set_name == usual_set:
            usual_scores = deciles.result()
    if "oob" in trained.summary:
        metrics["oob"] = trained.summary["oob"]
    draft.write("metrics.json", to_json({"format": 1, "metrics": metrics}))
    draft.write(baseline.FILE_NAME, baseline_file(table.negative_sample, usual_scores))
    return {"metrics": metrics, "unseen": unseen, "drift": drift}
