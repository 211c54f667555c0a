"""Lists all that a program or a SavedModel can depend on. Run it to write the listing anew."""

import argparse
import ast
import inspect
import textwrap
from pathlib import Path

import tensorflow as tf

import tf_databuf as tdb
from tests.ops.calls import registered_ops
from tf_databuf import cli
from tf_databuf.sequences import queued

# These stay as they are.
RELEASED = {
    "0.1": Path(__file__).with_suffix(".txt"),
    "0.2": Path(__file__).parent / "0.2/interface.txt",
}
LISTING = Path(__file__).parents[1] / "interface.txt"
PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__"}


def returned_classes():
    """Users get these without ever naming them, so the labels stand in for their names."""
    from tf_databuf.batches import iterable
    from tf_databuf.loader.data_loader import Batches, GeneratorLoader
    from tf_databuf.loader.epoch import Epoch
    from tf_databuf.sequences.batch_iterator import BatchIterator
    from tf_databuf.sequences.segment_batch import SegmentBatch
    from tf_databuf.streams.mixing import Mixture
    from tf_databuf.streams.packing import Packed
    from tf_databuf.training.manifest import SavedCheckpoint

    return {
        "<result of DataLoader.from_generator>": GeneratorLoader,
        "<result of batch_sequences_with_states>": BatchIterator,
        "<result of pack>": Packed,
        "<result of mix>": Mixture,
        "<result of batches>": iterable.Batches,
        "<iterator of batches>": iterable.BatchIterator,
        "<result of DataLoader.batches>": Batches,
        "<iterator of a DataLoader>": Epoch,
        "<batch of segments>": SegmentBatch,
        "<item of Checkpointer.checkpoints>": SavedCheckpoint,
    }


def listing():
    lines = ["# Written by `python -m tests.released.interface`; see docs/contributing.md."]
    lines += ["", "# Python", *_module("tdb", tdb)]
    for label, cls in returned_classes().items():
        lines += [label, *_members(cls)]
    lines += ["<TensorFlow 1's call>" + _signature(queued.batch_sequences_with_states)]
    lines += ["", "# The command", *_command(cli._parser())]
    lines += ["", "# Ops"]
    for _, definition in sorted(registered_ops().items()):
        lines += _op(definition)
    return "\n".join(lines) + "\n"


def _module(prefix, module):
    for name in sorted(module.__all__):
        value, label = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from _module(label, value)
        elif inspect.isclass(value):
            yield f"class {label}{_signature(value if _is_record(value) else value.__init__)}"
            yield from _members(value)
        else:
            yield label + (_signature(value) if callable(value) else f" = {value!r}")


def _is_record(cls):
    return issubclass(cls, tuple)


def _members(cls):
    """Without those inherited from other packages, which vary with their versions."""
    members = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("tf_databuf"):
            continue
        members |= dict.fromkeys(_attributes(base), "")
        for name, member in vars(base).items():
            is_method = inspect.isfunction(getattr(member, "__func__", member))
            members[name] = _signature(getattr(cls, name)) if is_method else ""
    public = (name for name in members if name in PROTOCOLS or not name.startswith("_"))
    return [f"    {name}{members[name]}" for name in sorted(public)]


def _attributes(cls):
    """The fields of a record, and whatever the methods assign to `self`."""
    yield from inspect.get_annotations(cls)
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.Attribute(value=ast.Name("self"), attr=name, ctx=ast.Store()):
                yield name


def _signature(function):
    if function is object.__init__:
        return "()"
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def _command(parser):
    yield parser.prog
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for _, command in sorted(action.choices.items()):
                yield from _command(command)
        elif action.dest != "help":
            value = (action.metavar or action.dest.upper()) if action.nargs != 0 else ""
            default = "" if action.default in (None, False, argparse.SUPPRESS) else action.default
            words = [", ".join(action.option_strings), value, default and f"= {default}"]
            yield "    " + " ".join(filter(None, words))


def _op(definition):
    yield definition.name + (" (stateful)" if definition.is_stateful else "")
    for kind, args in (("in", definition.input_arg), ("out", definition.output_arg)):
        for arg in args:
            dtype = arg.type_attr or arg.type_list_attr or tf.as_dtype(arg.type).name
            yield f"    {kind} {arg.name}: {arg.number_attr and arg.number_attr + ' * '}{dtype}"
    for attr in definition.attr:
        line = f"    attr {attr.name}: {attr.type}"
        allowed = attr.allowed_values.list
        if choices := [*map(bytes.decode, allowed.s), *(tf.as_dtype(t).name for t in allowed.type)]:
            line += f" in {{{', '.join(choices)}}}"
        if attr.has_minimum:
            line += f" >= {attr.minimum}"
        if kind := attr.default_value.WhichOneof("value"):
            line += f" = {getattr(attr.default_value, kind)!r}"
        yield line


if __name__ == "__main__":
    LISTING.write_text(listing(), encoding="utf-8")
