"""A run goes on deliberately: in another phase, or on new data."""

import keras
import numpy as np
import pytest

import tf_databuf as tdb
from tests.training.runs import (
    Crash,
    CrashAfter,
    Listener,
    Range,
    X,
    Y,
    make_model,
    train,
    values_of,
)
from tests.training.test_fit_inputs import Augmented
from tests.training.test_fit_sources import bucket_iterator
from tf_databuf.training.phases import folders_in


def moments():
    return keras.optimizers.SGD(momentum=0.9)


def fit_phase(model, folder, frozen, optimizer, epochs, callbacks=(), **arguments):
    model.layers[0].trainable = not frozen
    model.compile(optimizer, "binary_crossentropy")
    return train(model, X, folder, callbacks, y=Y, batch_size=5, epochs=epochs, **arguments)


def test_three_phases_in_one_folder_end_as_in_three_wherever_they_crash(tmp_path):
    def script(folders, *callbacks):
        model = make_model()
        return [
            fit_phase(model, folder, frozen, moments(), 1, callbacks)[0]
            for folder, frozen in zip(folders, [True, False, True], strict=True)
        ]

    apart, shared = [tmp_path / name for name in "abc"], [tmp_path / "run"] * 3
    for executions, newest in [(3, "run/phase-2"), (2, "run/phase-3")]:
        with pytest.raises(Crash):
            script(shared, CrashAfter(executions))
        assert folders_in(str(shared[0]))[0] == str(tmp_path / newest)
    assert script(shared) == script(apart)


def test_load_weights_reads_the_last_phase(tmp_path):
    model, other = make_model(), make_model()
    for frozen in (True, False):
        fit_phase(model, tmp_path, frozen, moments(), 1)
    tdb.load_weights(other, tmp_path)
    np.testing.assert_equal(other.get_weights(), model.get_weights())


def test_a_script_that_starts_over_in_its_process_finds_its_phases(tmp_path):
    model = make_model()
    fit_phase(model, tmp_path, True, moments(), 1)
    with pytest.raises(Crash):
        fit_phase(model, tmp_path, False, moments(), 1, [CrashAfter(1)])
    assert fit_phase(model, tmp_path, True, moments(), 1)[1] == 0
    assert fit_phase(model, tmp_path, False, moments(), 1)[1] == 1


@pytest.mark.parametrize(
    ("optimizer", "frozen", "epochs", "is_new"),
    [
        (moments, True, 2, False),
        (keras.optimizers.SGD, False, 2, False),
        (keras.optimizers.SGD, False, 1, True),
    ],
)
def test_compiling_again_goes_on_with_a_run_that_still_fits(
    tmp_path, optimizer, frozen, epochs, is_new
):
    model = make_model()
    fit_phase(model, tmp_path, True, optimizer(), 1)
    assert fit_phase(model, tmp_path, frozen, optimizer(), epochs)[1] == 2
    assert (tmp_path / "phase-2").exists() == is_new


def test_a_later_phase_alone_is_refused_with_the_rule(tmp_path):
    fit_phase(make_model(), tmp_path, True, moments(), 1)
    with pytest.raises(ValueError, match=r"another model.*another checkpoint_dir. Phases share"):
        fit_phase(make_model(), tmp_path, False, moments(), 2)


def loader(rows):
    return tdb.DataLoader(np.arange(rows), batch_size=2)


SOURCES = {
    "dataset": lambda rows: Range(rows).batch(2),
    "arrays": np.arange,
    "loader": loader,
    "pairs": lambda rows: Range(rows).map(lambda x: (x, x)).batch(2),
}


@pytest.mark.parametrize(
    ("old", "new", "rows"),
    [
        *((name, name, 8) for name in ("dataset", "arrays", "loader")),
        ("loader", "loader", 6),  # As many batches as before.
        ("dataset", "loader", 8),
        ("loader", "pairs", 8),
    ],
)
def test_new_data_starts_the_interrupted_epoch_and_then_resumes(tmp_path, capsys, old, new, rows):
    options = {"batch_size": 2, "shuffle": False}
    with pytest.raises(Crash):
        train(Listener(), SOURCES[old](5), tmp_path, [CrashAfter(4)], **options)
    with pytest.raises(ValueError, match="other"):
        train(Listener(), SOURCES[new](rows), tmp_path, **options)

    options["allow_new_data"] = True
    for steps in (0, 2):
        with pytest.raises(Crash):
            train(
                Listener(), SOURCES[new](rows), tmp_path, [CrashAfter(steps)], verbose=2, **options
            )
        assert "Epoch 2 starts on new data" in capsys.readouterr().out
    outcome, _ = train(model := Listener(), SOURCES[new](rows), tmp_path, **options)
    assert model.numbers() == [*range(5), 0, 1, *range(rows), *range(rows)]
    assert outcome["epochs"] == [0, 1, 2]


@pytest.mark.parametrize("make", [Augmented, bucket_iterator])
def test_new_data_is_read_from_its_first_batch(tmp_path, make):
    train(Listener(), np.array([-1]), tmp_path / "run", epochs=1)
    train(model := Listener(), make(), tmp_path / "run", epochs=2, allow_new_data=True)
    train(fresh := Listener(), make(), tmp_path / "fresh", epochs=1)
    assert model.numbers() == [-1, *fresh.numbers()]


def test_new_data_keeps_the_weights_and_the_optimizer(tmp_path):
    options = {"batch_size": 4, "shuffle": False}
    unbroken = make_model()
    train(unbroken, X[:6], tmp_path / "run", y=Y[:6], epochs=1, **options)
    train(unbroken, X, tmp_path / "elsewhere", y=Y, epochs=1, **options)
    train(model := make_model(), X, tmp_path / "run", y=Y, epochs=2, allow_new_data=True, **options)
    assert values_of(model) == values_of(unbroken)


def test_a_normalization_that_is_adapted_anew_computes_with_the_saved_statistics(tmp_path):
    def script(folder, sample, epochs):
        keras.utils.set_random_seed(0)
        normalization = keras.layers.Normalization()
        normalization.adapt(sample)
        model = keras.Sequential([keras.Input([3]), normalization, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.evaluate(X, Y, verbose=0), model.predict(X, verbose=0)  # Their traces hold them too.
        outcome, _ = train(model, X, tmp_path / folder, y=Y, epochs=epochs, validation_data=(X, Y))
        return outcome, model.predict(X, verbose=0).tolist()

    script("resumed", X, 1)
    with pytest.warns(UserWarning, match="Normalization layer has changed in the script"):
        assert script("resumed", X + 5, 2) == script("unbroken", X, 2)


def test_a_phase_that_trains_on_before_a_saved_one_is_warned_of(tmp_path, recwarn):
    model = make_model()
    for frozen in (True, False):
        fit_phase(model, tmp_path, frozen, moments(), 1)
    fit_phase(make_model(), tmp_path, True, moments(), 1)
    assert not [each for each in recwarn if "phase-2" in str(each.message)]
    with pytest.warns(UserWarning, match="phase-2 .* undo"):
        fit_phase(make_model(), tmp_path, True, moments(), 2)


@pytest.mark.parametrize("stops_early", [False, True])
def test_a_finished_phase_does_not_advise_leaving_the_run(tmp_path, capsys, stops_early):
    for _ in range(2):
        model = make_model()
        for frozen in (True, False):
            stop = keras.callbacks.EarlyStopping("loss", min_delta=100)
            callbacks = [stop] if stops_early else []
            fit_phase(model, tmp_path, frozen, moments(), 3, callbacks, verbose=2)
    first, last = (each for each in capsys.readouterr().out.splitlines() if "tdb.fit" in each)
    assert first.endswith("is finished, and a later one has begun.")
    assert ("a callback has stopped" if stops_early else "Raise epochs") in last


def test_a_finished_run_does_not_say_that_it_starts_on_new_data(tmp_path, capsys):
    for rows in (2, 3):
        train(Listener(), np.arange(rows), tmp_path, epochs=1, allow_new_data=True, verbose=2)
    assert capsys.readouterr().out.endswith("is finished. Raise epochs or change checkpoint_dir.\n")


def test_a_call_without_a_folder_is_told_to_name_one():
    with pytest.raises(TypeError, match=r"checkpoint_dir=.* ndarray"):
        tdb.fit(make_model(), X, Y, epochs=2)
