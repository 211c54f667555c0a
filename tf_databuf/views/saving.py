"""A snapshot's rows as a source for writing another."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.snapshots import spec_json
from tf_databuf.snapshots.columns import Leaf
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.tables.source import Batch, Source
from tf_databuf.views import scanning
from tf_databuf.views.rows import Rows


class RowsSource(Source):
    """A position is the number of a row."""

    seeks = True

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def key(self) -> str:
        rows = self._rows
        outline = json.dumps(
            [rows.recipe.identity, spec_json.encode(rows.spec), rows.types], sort_keys=True
        )
        return f"rows-{hashlib.sha256(outline.encode()).hexdigest()[:24]}"

    @property
    def spec(self) -> Any:
        return self._rows.spec

    @property
    def types(self) -> dict[str, str]:
        return self._rows.types

    @property
    def num_rows(self) -> int:
        return len(self._rows)

    def batches(self, position: int) -> Iterator[Batch]:
        """Stored columns are read as they are, in the flat form in which the writer takes them."""
        specs = _tf_private.specs.component_specs(self.spec)
        leaves = tuple(
            Leaf(str(i), tf.TensorSpec(spec.shape, spec.dtype), range(i, i + 1))
            for i, spec in enumerate(specs)
        )
        reader = Reader.to_gather(self._rows, leaves, ragged=True)
        # A batch has one rank. A ragged tensor's variant does not declare that it is a scalar.
        one_rank = all(spec.shape.rank is not None or spec.dtype == tf.variant for spec in specs)
        for step in scanning.steps(self._rows, leaves, position, None if one_rank else 1):
            cells = reader.components(np.arange(step.start, step.stop))
            yield Batch([np.array(len(step)), *cells], step.stop)
