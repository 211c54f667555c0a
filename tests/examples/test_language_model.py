import numpy as np

from examples import language_model
from tests.processes import in_new_process


def test_it_goes_on_from_a_kill_with_other_weights_and_learns_both(tmp_path):
    losses = in_new_process(language_model.main, tmp_path, 40)
    assert (tmp_path / "losses.png").stat().st_size > 0
    assert len(list((tmp_path / "data").iterdir())) == 4  # The second run has found the tokens.
    assert (np.nanmean(losses[-15:], axis=0) < np.nanmean(losses[:3], axis=0) - 0.3).all()
