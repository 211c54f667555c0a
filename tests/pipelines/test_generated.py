"""Generated pipelines resume exactly or are reported, and they have every stage that is trusted."""

import collections
import subprocess
import sys

import hypothesis
import pytest

from tests.pipelines import grammar, trials
from tests.pipelines.sources import SOURCES, Files
from tests.pipelines.test_verdicts import registered_ops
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


@pytest.mark.filterwarnings("ignore")
def test_every_trusted_dataset_is_in_the_grammar(tmp_path):
    files, kinds, recipes = Files(tmp_path), set(), []

    def note(strategy):
        @hypothesis.settings(max_examples=4, derandomize=True, database=None, deadline=None)
        @hypothesis.given(strategy)
        def draw(recipe):
            recipes.append(recipe)

        draw()

    for name in grammar.STAGES:
        note(grammar.stage_recipes(name, hypothesis.strategies.just(("numbers", 9))))
    for name in SOURCES:
        note(grammar.source_recipes(name).map(lambda recipe: (recipe[0], 9, *recipe[2:])))
    for recipe in set(recipes):
        for stage in stages_of(grammar.build(recipe, files, tmp_path)):
            kinds |= {stage.kind, *(verdicts.kind_of(node.op) for node in stage.program.nodes())}

    datasets = {verdicts.kind_of(op.name) for op in registered_ops()}
    trusted = (Verdict.EXACT, Verdict.COUNTS_EPOCHS)
    assert {kind for kind in datasets if verdicts.of_kind(kind) in trusted} - kinds <= (
        WITHOUT_A_FUNCTION
    )
