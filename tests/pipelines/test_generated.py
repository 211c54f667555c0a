"""Generated pipelines resume exactly or are reported, and they have every stage that is trusted."""

import collections
import subprocess
import sys

import hypothesis
import pytest

import tf_databuf as tdb
from tests.pipelines import grammar, trials
from tests.pipelines.sources import SOURCES, Files
from tests.pipelines.test_verdicts import registered_ops
from tf_databuf._tf_private.datasets import variant_of
from tf_databuf.pipelines import verdicts
from tf_databuf.pipelines.stages import stages_of
from tf_databuf.pipelines.verdicts import Verdict

# No public function gives a stage of these kinds: they come from inside another, or from a test.
WITHOUT_A_FUNCTION = {
    *("AssertNext", "AssertPrev", "LegacyParallelInterleave", "MatchingFiles"),
    *("MaxIntraOpParallelism", "Model", "ParallelFilter", "PrivateThreadPool", "Sleep"),
    *("SnapshotNestedReader", "SnapshotReader"),
}


def test_a_seeded_minute():
    command = [sys.executable, "-m", "tests.pipelines", "--minutes=1"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]
    outcomes = collections.Counter()
    for line in run.stdout.splitlines()[:-1]:
        _, *outcome, count = line.split()
        outcomes[" ".join(outcome)] += int(count)
    assert outcomes[trials.EXACT] > outcomes[trials.REFUSED]


def some_of(strategy, count=20):
    recipes = set()

    @hypothesis.settings(max_examples=count, derandomize=True, database=None, deadline=None)
    @hypothesis.given(strategy)
    def draw(recipe):
        recipes.add(recipe)

    draw()
    return recipes


def stages_over(rows, count=20):
    rows = hypothesis.strategies.just(rows)
    strategies = (grammar.stage_recipes(name, rows) for name in grammar.STAGES)
    return [recipe for each in strategies for recipe in some_of(each, count)]


@pytest.mark.filterwarnings("ignore")
def test_the_kernels_find_a_counter_behind_every_stage_but_one(tmp_path):
    ops, hiding = tdb.load_ops(), set()
    for recipe in stages_over(("shuffle", ("numbers", 9), 9, 1, True), count=3):
        dataset = grammar.build(recipe, Files(tmp_path), tmp_path)
        counters = ops.databuf_epoch_counters([variant_of(dataset)])
        if len(ops.databuf_read_epoch_counters(counters)) == 0:
            hiding.add(recipe[0])
    assert hiding == {"by_reducer"}


@pytest.mark.filterwarnings("ignore")
def test_every_trusted_dataset_is_in_the_grammar(tmp_path):
    files, kinds, recipes = Files(tmp_path), set(), stages_over(("numbers", 9))
    for name in SOURCES:
        recipes += [(name, 9, *each[2:]) for each in some_of(grammar.source_recipes(name))]
    for recipe in recipes:
        for stage in stages_of(grammar.build(recipe, files, tmp_path)):
            kinds |= {stage.kind, *(verdicts.kind_of(node.op) for node in stage.program.nodes())}

    datasets = {verdicts.kind_of(op.name) for op in registered_ops()}
    trusted = (Verdict.EXACT, Verdict.COUNTS_EPOCHS)
    assert {kind for kind in datasets if verdicts.of_kind(kind) in trusted} - kinds <= (
        WITHOUT_A_FUNCTION
    )
