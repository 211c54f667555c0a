import re

import numpy as np
import pytest
from PIL import Image

from examples import kill_and_resume


def write_images(folder, count):
    rng = np.random.default_rng(0)
    for i in range(count):
        path = folder / f"class {i % 2}" / f"{i}.{('png', 'jpg', 'webp')[i % 3]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (20 + i, 90 - i, 3), np.uint8)).save(path)
    (folder / "class 0" / "Thumbs.db").write_bytes(b"stray")


def test_demo_resumes_mid_epoch_on_a_users_folder(tmp_path, capsys):
    write_images(tmp_path / "photos", 17)
    kill_and_resume.main([f"--images={tmp_path / 'photos'}", f"--plot={tmp_path / 'loss.png'}"])

    output = capsys.readouterr().out
    assert "Thumbs.db" in output
    assert "17 images of 2 classes" in output
    assert "5 epochs of 9 steps" in output
    assert "steps 1 to 24, killed with SIGKILL" in output
    # The kill may come before the save of step 20 is on the disk, but not that of step 18.
    assert 18 < int(re.search(r"resumed +steps (\d+) to 45", output)[1]) <= 25
    assert "bit for bit" in output
    with Image.open(tmp_path / "loss.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_images_end_with_a_message(tmp_path, count):
    for name in ("class 0", "class 1"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").touch()
    write_images(tmp_path, count)
    with pytest.raises(SystemExit, match="needs 8 or more images"):
        kill_and_resume.main([f"--images={tmp_path}"])
