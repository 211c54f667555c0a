"""Every op, called with each argument wrong in turn: an error, never an abort or a hang."""

import collections
import contextlib
import os
import re
import signal

import tensorflow as tf

import tf_databuf as tdb
from tests.ops.calls import registered_ops, valid_calls
from tests.ops.mistakes import as_tensors, mistakes
from tests.processes import Child

REFUSALS = (tf.errors.OpError, TypeError, ValueError)
SECONDS_FOR_A_CALL = 60

# Changes that leave a call valid.
HARMLESS = [
    r"Barrier component_types .*",
    r"Barrier(Close|Export|Status|TakeMany|TakeWithin) handle a barrier",
    r"Buffer(Create)? dtypes .* float16",
    r"(BufferRead indices|(Permute|ShareSteps) positions) (rank .*|empty|twice as long)",
    r"StreamDataset (arrays (one more|.* twice as long|.* rank .*)|folders rank .*)",
    r"Buffer(Add|CancelWaits|Clear|Export|Freeze|Read|ReadAll|Sample|Size) buffer a buffer",
    r"Buffer(AddSteps|EndEpisodes) (is_terminal|env_ids|priorities) one fewer",
    r"BufferEndEpisodes env_ids \[0\] (empty|twice as long)",
    r"BufferReadFrozen runs empty",
    r"EpochCounters datasets (one more|one fewer|.* another dataset)",
    r"(AddToDigest|AppendToIntake) batch \[[13]\] rank (\+ 1|200)",  # Flat values have any shape.
    r"(BeginIntake|RowsDigest) column_types .* (float16|variant)",
    r"(HasEndedInput|HoldsError) state (rank .*|empty|twice as long)",
    r"Gather indices (rank - 1|empty|twice as long)",
    r"InsertSequence components \[0\] twice as long",
    r"PythonTokens values (?!of ).*",  # It searches any variants for datasets.
    r"SnapshotDataset shard_func of nothing",  # TensorFlow drops the arguments that are left over.
]


def use(definition, result, arguments):
    """What an op has made may show a mistake only when it is used."""
    ops = tdb.load_ops()
    if definition.name in ("DatabufBuffer", "DatabufBufferCreate"):
        ops.DatabufBufferImport(buffer=result, **ops.DatabufBufferExport(buffer=result)._asdict())
    elif definition.name == "DatabufBarrier":
        ops.DatabufBarrierImport(handle=result, contents=ops.DatabufBarrierExport(handle=result))
    elif definition.name.endswith("Dataset"):
        outputs = {name: arguments[name] for name in ("output_types", "output_shapes")}
        tf.raw_ops.DatasetCardinality(input_dataset=result)
        tf.raw_ops.DatasetToGraphV2(input_dataset=result)
        iterator = tf.raw_ops.AnonymousIteratorV3(**outputs)
        for _ in range(2):  # A snapshot's first pass writes, and its second reads.
            tf.raw_ops.MakeIterator(dataset=result, iterator=iterator)
            for _ in range(3):
                tf.raw_ops.IteratorGetNextAsOptional(iterator=iterator, **outputs)


def call(definition, arguments):
    op = getattr(tdb.load_ops(), definition.name)
    if not definition.name.endswith("Dataset"):  # Their shape function is TensorFlow's own.
        # TensorFlow 2.16 builds a graph's op from a wrong dtype with an AssertionError.
        refused = contextlib.suppress(*REFUSALS, AssertionError)
        with refused, tf.__internal__.FuncGraph("shapes").as_default():
            op(**arguments)  # Only a graph runs it.
    use(definition, op(**arguments), arguments)


def make_mistakes(folder, log):
    """Logs each call before it is made, and its outcome after. Those in the log are passed over."""
    os.chdir(folder)
    made = {line.partition("\t")[0] for line in log.read_text().splitlines()}
    calls, definitions = valid_calls(folder), registered_ops()
    assert not (odd := calls.keys() ^ definitions.keys()), f"calls.py lacks or outlives {odd}"
    with log.open("a", buffering=1) as file:
        for name, definition in definitions.items():
            valid = as_tensors(definition, calls[name]())
            changes = list(mistakes(definition, valid))
            call(definition, valid)
            for argument, label, value, wrong in changes:
                if (case := f"{name} {argument} {label}") in made:
                    continue
                arguments = as_tensors(definition, calls[name]()) | {argument: value}
                print(f"{case}\tbegun", file=file)
                signal.alarm(SECONDS_FOR_A_CALL)
                try:
                    call(definition, arguments)
                    print(f"{case}\t{'accepted' if wrong else 'survived'}", file=file)
                except REFUSALS:
                    print(f"{case}\trefused", file=file)


def test_every_op_refuses_every_mistake(tmp_path):
    log = tmp_path / "log"
    log.touch()
    while True:  # After an abort, the next process goes on with the next call.
        size = log.stat().st_size
        with Child(make_mistakes, tmp_path, log) as child:
            if child.exit_code() == 0 or log.stat().st_size == size:
                child.result()
                break
    cases = collections.defaultdict(list)
    for case, outcome in dict(line.split("\t") for line in log.read_text().splitlines()).items():
        cases[outcome].append(case)

    assert cases["begun"] == [], "these abort or hang"
    harmless = re.compile(f"Databuf({'|'.join(HARMLESS)})")
    assert [case for case in cases["accepted"] if not harmless.fullmatch(case)] == []
    assert {case.split()[0] for case in cases["refused"]} == {
        name for name, op in registered_ops().items() if op.input_arg or op.attr
    }
