"""Random ops whose draws follow from a key, so that nothing of theirs has to be saved.

`rewriting` makes a traced graph draw from a key, and `keyed` calls such a graph. `mapping` gives it
a key for each element of a dataset, and `fit` one for each step.
"""

from tf_databuf.randomness.mapping import random_map

__all__ = ["random_map"]
