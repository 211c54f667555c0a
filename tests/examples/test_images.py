import os

import numpy as np
import pytest
from PIL import ExifTags, Image

from examples import images

SIZE = images.PHOTO_SIZE
GREY = np.add.outer(np.arange(SIZE) * 3, np.arange(SIZE)).astype(np.uint8)
RGB = np.stack([GREY] * 3, axis=-1)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("rgb.bmp", Image.fromarray(RGB)),
        ("palette.gif", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(RGB).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK")),
        ("16 bits.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("big-endian.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2"))),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
    ],
)
def test_every_storage_gives_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(images.decode(tmp_path / name), RGB)


def test_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "photo.jpg", exif=exif, quality=98)
    np.testing.assert_allclose(images.decode(tmp_path / "photo.jpg").astype(int), RGB, atol=3)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (7, 300), (10, 20, 30, 0)).save(tmp_path / "clear.png")
    np.testing.assert_array_equal(images.decode(tmp_path / "clear.png"), np.full_like(RGB, 255))


def test_folder_gives_its_images_and_names_the_other_files(tmp_path):
    kept = ["cats/a.png", "cats/more/no suffix", os.fsdecode(b"dogs/caf\xe9.JPG")]
    ignored = ["cats/._a.png", "cats/.thumbs/a.png", ".git/a.png", "__MACOSX/a.png", "top.png"]
    for name in kept + ignored:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RGB).save(tmp_path / name, "PNG")
    (tmp_path / "birds").mkdir()
    (tmp_path / "dogs/notes.txt").write_text("good dogs")
    (tmp_path / "dogs/empty.jpg").touch()
    (tmp_path / "dogs/cut.png").write_bytes((tmp_path / "top.png").read_bytes()[:80])
    (tmp_path / "dogs/dangling.png").symlink_to("gone")

    folder = images.ImageFolder(tmp_path)
    rows = list(folder.dataset().as_numpy_iterator())
    assert [row["label"] for row in rows] == [0, 0, 1]
    np.testing.assert_array_equal([row["image"] for row in rows], [RGB] * 3)
    assert sorted(map(os.path.basename, folder.skipped)) == ["cut.png", "empty.jpg", "notes.txt"]


def test_folder_without_classes_is_refused(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="subfolder of images for each"):
        images.ImageFolder(tmp_path)
    with pytest.raises(ValueError, match="is not a folder"):
        images.ImageFolder(tmp_path / "missing")


def test_digits_are_all_there():
    batch = next(images.digits().batch(10_000).as_numpy_iterator())
    assert batch["image"].shape == (5000, 32, 32, 1)
    assert np.bincount(batch["label"]).tolist() == [500] * 10
