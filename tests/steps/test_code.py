"""A step's cache key covers all the code that can change its result, and no more than it says."""

import ast
from importlib import metadata

import pytest

from shardfit.algorithms.registry import ALGORITHMS, algorithm
from shardfit.steps import code
from shardfit.steps.code import code_of, declared_code, source_files

NUMERICAL = {"jax", "numpy", "onnx", "onnxruntime", "openpyxl", "optax", "pyarrow", "scipy"}


def covered(name):
    """Each step's modules and libraries, with those of the steps whose keys are in its own."""
    declared, so_far = declared_code(algorithm(name)), {}
    after = {"bin": "prepare", "train": "bin", "evaluate": "train", "export": "train"}
    for step, own in declared.items():
        others = [x for other, names in declared.items() if other != step for x in names]
        others += code._IN_NO_STEP
        so_far[step] = {*so_far.get(after.get(step), ()), *source_files(own, others), *own}
    return so_far


def reached(*entries, short_of=()):
    """The modules and libraries that these import, in turn, even inside functions."""
    found, waiting = set(), list(entries)
    while waiting:
        name = waiting.pop()
        files = source_files([name], [])
        module = next((x for x in (name, f"{name}.__init__") if x in files), None)
        if (library := name.partition(".")[0]) in NUMERICAL:
            found.add(library)
        if module and module not in found and not module.startswith(("shardfit.__", *short_of)):
            found.add(module)
            for node in ast.walk(ast.parse(files[module].read_text())):
                if isinstance(node, ast.Import):
                    waiting += [alias.name for alias in node.names if alias.name != "shardfit"]
                elif isinstance(node, ast.ImportFrom):
                    waiting += [node.module, *(f"{node.module}.{x.name}" for x in node.names)]
    return found


# Three declare types. The last is in every key, and imports JAX only to count devices and fit.
NOT_FOLLOWED = "algorithms.interface", "algorithms.problem", "algorithms.summaries", "parallel"


@pytest.mark.parametrize(
    ("name", "step", "entries"),
    [
        ("gbt", "prepare", "supervised.preparing"),
        ("gbt", "bin", "supervised.binning"),
        ("gbt", "train", "trees.training.trainer trees.training.random_forest fields.binned"),
        ("gbt", "evaluate", "supervised.evaluating trees.training.forest_curve"),
        ("gbt", "export", "trees.export.onnx_export trees.export.pmml_export export.parity"),
        ("gbt", "export", "trees.export.xgboost_export"),
        ("auto", "train", "trees.auto.blending trees.auto.member"),
        ("nn", "train", "nets.trainer algorithms.streams"),
        ("nn", "export", "nets.onnx_export nets.pmml_export export.parity"),
        ("scorecard", "bin", "scorecard.params supervised.binning"),
        ("scorecard", "train", "scorecard.trainer fields.binned"),
        ("scorecard", "evaluate", "scorecard.tables supervised.evaluating"),
        ("scorecard", "export", "scorecard.onnx_export scorecard.pmml_export scorecard.parity"),
        ("scorecard", "export", "scorecard.sql_export"),
        ("lda", "prepare", "topics.preparing"),
        ("lda", "train", "topics.trainer"),
        ("lda", "evaluate", "topics.evaluating"),
        ("pca", "prepare", "pca.preparing"),
        ("pca", "train", "pca.trainer"),
        ("pca", "evaluate", "pca.evaluating"),
        ("pca", "export", "pca.onnx_export"),
    ],
)
def test_a_step_declares_all_that_its_work_imports(name, step, entries):
    entries = [f"shardfit.{entry}" for entry in entries.split()]
    found = reached(*entries, short_of=[f"shardfit.{x}" for x in NOT_FOLLOWED])
    assert found > set(entries)
    assert found - covered(name)[step] == set()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_declared_name_exists(name):
    for declared in (x for names in declared_code(algorithm(name)).values() for x in names):
        if declared.startswith("shardfit."):
            assert source_files([declared], []), declared
        elif not declared.startswith("libshardfit_"):
            assert metadata.version(declared)


def test_the_trees_key_leaves_out_what_cannot_change_them():
    left_out = ("nets", "topics", "pca", "export", "trees.export", "report", "cli", "foreign")
    prefixes = tuple(f"shardfit.{name}." for name in left_out)
    assert not [x for x in covered("gbt")["train"] if x.startswith(prefixes) or "onnx" in x]


def test_algorithms_that_read_a_table_share_its_steps():
    for step in ("prepare", "bin"):
        assert len({code_of(step, algorithm(name)) for name in ("auto", "gbt", "rf", "nn")}) == 1


def test_a_new_version_of_a_library_reruns_only_the_step_that_declares_it(monkeypatch):
    def codes():
        code.code_version.cache_clear()
        return {step: code_of(step, algorithm("gbt")) for step in declared_code(algorithm("gbt"))}

    before = codes()
    with monkeypatch.context() as patch:
        patch.setattr(code, "version", lambda x: metadata.version(x) + "1" * (x == "onnx"))
        assert [step for step, now in codes().items() if now != before[step]] == ["export"]
    assert codes() == before
