"""The private names of TensorFlow that the buffers use."""

import tensorflow as tf

flat_paths = tf.__internal__.nest.yield_flat_paths
flatten_up_to = tf.__internal__.nest.flatten_up_to
