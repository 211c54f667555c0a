"""A few rows for a person to look at: as plain data, as lines, and in a notebook."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import printing
from tf_databuf.snapshots.columns import Leaf, nest

MAX_COLUMNS_SHOWN = 50
_MAX_VALUES_SHOWN = 8
_MAX_BYTES_SHOWN = 80
_THUMBNAIL_SIZE = 96
_MIN_IMAGE_SIZE = 8
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")


def preview(value: Any) -> Any:
    """A row, cut short, as data for JSON."""
    if isinstance(value, Mapping):
        return {str(key): preview(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [preview(item) for item in value]
    if isinstance(value, tf.experimental.Optional):
        return preview(value.get_value()) if value.has_value() else None
    if isinstance(value, tf.RaggedTensor):
        return {"ragged": preview(value.flat_values)}
    if isinstance(value, tf.SparseTensor):
        return {"sparse": preview(value.values)}
    if not isinstance(value, tf.Tensor) or not value.dtype.is_numpy_compatible:
        return None if value is None else f"<{type(value).__name__}>"
    array = np.asarray(value.numpy(), object if value.dtype == tf.string else None)
    first = [_scalar(item) for item in array.flat[:_MAX_VALUES_SHOWN]]
    if array.ndim == 0:
        return first[0]
    return first if array.shape == (len(first),) else {"shape": list(array.shape), "first": first}


def lines(leaves: list[Leaf], rows: Sequence[Any]) -> list[str]:
    cells = [[str(number), *map(_text, nest.flatten(row))] for number, row in enumerate(rows)]
    return printing.table([["", *(leaf.name or "-" for leaf in leaves)], *cells], right=(0,))


def page(title: str, leaves: list[Leaf], rows: Sequence[Any]) -> str:
    """HTML. `rows` have the values of `leaves`."""
    header = ["", *(f"{leaf.name} {leaf.dtype_text}{leaf.shape_text}".strip() for leaf in leaves)]
    cells = [[str(number), *map(_html, nest.flatten(row))] for number, row in enumerate(rows)]
    return f"<p>{printing.html(title)}</p>{printing.html_table(header, cells)}"


def _scalar(item: Any) -> Any:
    if isinstance(item, bytes):
        cut = "..." if len(item) > _MAX_BYTES_SHOWN else ""
        return item[:_MAX_BYTES_SHOWN].decode(errors="backslashreplace") + cut
    if isinstance(item, np.integer | np.bool_):
        return item.item()
    # Through str(), a float32 keeps its short form. JSON has no NaN.
    return float(str(item)) if isinstance(item, np.floating) and np.isfinite(item) else str(item)


def _text(value: Any) -> str:
    shown = preview(value)
    if isinstance(shown, dict) and "first" in shown:
        return f"{_json(shown['first'])[:-1]}, ...] of {'x'.join(map(str, shown['shape']))}"
    return shown if isinstance(shown, str) else _json(shown)


def _json(shown: Any) -> str:
    return json.dumps(shown, ensure_ascii=False)


def _html(value: Any) -> str:
    if (pixels := _pixels(value)) is None:
        return printing.html(_text(value))
    if max(pixels.shape[:2]) > _THUMBNAIL_SIZE:
        sizes = [
            max(1, size * _THUMBNAIL_SIZE // max(pixels.shape[:2])) for size in pixels.shape[:2]
        ]
        pixels = tf.image.resize(pixels, sizes, "area")
    png = tf.io.encode_png(tf.saturate_cast(pixels, tf.uint8)).numpy()
    return f'<img alt="image" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _pixels(value: Any) -> tf.Tensor | None:
    """From 0 to 255, for a JPEG, a PNG, or bytes or floats in the shape of an image."""
    if not isinstance(value, tf.Tensor):
        return None
    if value.dtype == tf.string and value.shape.rank == 0:
        try:
            is_image = value.numpy().startswith(_IMAGE_STARTS)
            return tf.io.decode_image(value, channels=3) if is_image else None
        except tf.errors.OpError:
            return None
    if value.dtype == tf.uint8 and value.shape.rank == 2:
        value = value[..., None]
    if value.shape.rank != 3 or value.shape[2] not in (1, 3, 4):
        return None
    if min(value.shape[:2]) < _MIN_IMAGE_SIZE:
        return None
    if not value.dtype.is_floating:
        return value if value.dtype == tf.uint8 else None
    floats = np.nan_to_num(value.numpy().astype(np.float64), posinf=0, neginf=0)
    low, high = min(floats.min(), 0), max(floats.max(), 1)
    return tf.constant((floats - low) * (255 / (high - low)), tf.float32)
