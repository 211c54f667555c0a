"""The private names of TensorFlow that the buffers use."""

import tensorflow as tf

list_to_tuple = tf.__internal__.nest.list_to_tuple
