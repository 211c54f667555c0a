"""One input for each kind of fault that fuzzing has found."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.fuzz import containers, forms, trials
from tests.processes import in_new_process
from tf_databuf import checks
from tf_databuf.training.state.thawing import Thawer


def having(**members):
    return lambda content: content | members


def in_json(change):
    return lambda text: json.dumps(change(json.loads(text))).encode()


def replacing(old, new):
    return lambda tensor: tensor.item().replace(old, new)


UNSORTABLE = {"version": 1, "type": "dict", "keys": ["a", 1], "items": [{"type": "none"}] * 2}
MANY_ROWS = struct.pack("<7q", 1, 1, 8, 0, 0, 0, 2**62)

FINDINGS = [
    ("snapshot_metadata", having(labels=0.5), "labels in snapshot.metadata are invalid"),
    ("snapshot_metadata", having(labels={"types": {"n": 1}}), "labels .* are invalid"),
    ("snapshot_metadata", having(element_spec=UNSORTABLE), "element_spec .* is invalid"),
    ("stock_snapshot", lambda record: record + b"\x28\x5e", "are not all dtypes"),
    ("chunk_file", lambda _: MANY_ROWS, "does not hold the rows it lists"),
    ("fit_metadata", having(progress={}), "is damaged"),
    ("fit_metadata", having(data=[]), "is damaged"),
    ("fit_values", lambda _: b'["dict"]', "is damaged"),
    ("stored_nest", replacing(b'"kind"', b'"sort"'), "is damaged"),
    ("stored_nest", replacing(b'"int64"', b'"object"'), "no array is saved as object"),
    ("stored_nest", replacing(b'"arrays": [0, ', b'"arrays": [-9999999999, '), "is damaged"),
]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(forms.RELEASE / "files", tmp_path / "files"))
    forms.write_a_nest()


@pytest.mark.parametrize(("form", "change", "message"), FINDINGS)
def test_it_is_refused(files, form, change, message):
    case = trials.Case(form, 0)
    case.change, case.choose = change, lambda options: options[0]
    with pytest.raises((ValueError, tf.errors.DataLossError), match=message):
        forms.FORMS[form](case)()


def test_a_manifest_of_another_form_gives_way_to_the_one_before(files):
    containers.edit_manifest("chunks/step-3-3", having(files={".index": None}))
    with pytest.warns(RuntimeWarning, match="does not describe a checkpoint"):
        assert forms.program.in_chunks()[0].load() == 2


def test_a_write_that_was_stopped_at_a_negative_position_starts_over(files):
    (note,) = Path("stopped/table").glob("*/*-tmp-progress")
    containers.edit_progress_note(note, having(**{"source:position": np.array(-1)}))
    assert forms.STOPPED["table"]()[:]["n"].numpy().tolist() == forms.program.NUMBERS


def resumed_writing(rows_since):
    case = trials.Case("saved_object_of_0_1", 0)
    case.choose = lambda options: "rows_since" if "rows_since" in options else options[0]
    case.change = lambda _: np.array(rows_since)
    return forms.saved_object_of_0_1(case)()


def test_a_writing_pass_skips_no_further_than_to_its_end(files):
    assert in_new_process(resumed_writing, 2**48) == []


@pytest.mark.parametrize("rows_since", [-1, 2**63 - 1])
def test_a_writing_pass_refuses_an_impossible_count_of_rows(files, rows_since):
    with pytest.raises(tf.errors.OpError, match="count of rows is out of range"):
        resumed_writing(rows_since)


def test_a_report_with_endless_shards_is_refused(files):
    report = Path("as-0.1/prepared/prepared.json")
    containers.edit_file(report, in_json(having(num_shards=2**62)))
    with pytest.raises(ValueError, match="number of shards"):
        tdb.buckets.PreparedData.open(report.parent)


def test_an_error_of_the_users_code_is_not_taken_for_damage():
    with pytest.raises(KeyError), checks.parsing("It", calls_users_code=True):
        {}["x"]


def test_what_the_standard_library_makes_of_a_saved_value_is_damage():
    nest = ("generator", ("random", "Random"), (3, (None,) * 625, None))
    with (
        pytest.raises(ValueError, match="It is damaged"),
        checks.parsing("It", calls_users_code=True),
    ):
        Thawer(None).thaw(nest, None, in_place=False)
