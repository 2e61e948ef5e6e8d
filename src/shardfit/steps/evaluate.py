"""evaluate: metrics of each set, from scoring its rows as users will."""

from collections import Counter

from shardfit.cache import Step, StepResult, Summary
from shardfit.code_version import code_version
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.fields.unseen import count_unseen
from shardfit.model import read_parts
from shardfit.report.metrics import Scorecards
from shardfit.store import Draft, to_json


def plan(prepared: StepResult, trained: StepResult) -> Step:
    def evaluate(draft: Draft) -> Summary:
        table = PreparedTable.open(prepared.folder)
        _, fields, learned = read_parts(trained.folder)
        metrics = {}
        unseen: dict[str, Counter[str]] = {name: Counter() for name in table.shards}
        for set_name in table.shards:
            scorecards = Scorecards(fields.target, trained.summary.get("loss"))
            for rows in table.read(set_name):
                columns = [as_column(rows.column(name)) for name in fields.feature_names]
                unseen[set_name] += count_unseen(fields.features, columns)
                targets = [own.encode(rows.column(own.name)) for own in fields.target.each]
                scorecards.add(learned.predict(fields, columns), targets, table.weights(rows))
            metrics[set_name] = scorecards.result()
        if "oob" in trained.summary:
            metrics["oob"] = trained.summary["oob"]
        draft.write("metrics.json", to_json({"format": 1, "metrics": metrics}))
        return {"metrics": metrics, "unseen": unseen}

    inputs = {"the prepared table": prepared.key, "the model": trained.key}
    return Step("evaluate", evaluate, code_version(__name__), {}, inputs)
