"""Prints, for tensorflow.bzl, where TensorFlow is and which flags the kernels take."""

import json

import tensorflow as tf

from tf_databuf._native import flags

compile_flags, _ = flags.tensorflow_flags()
# Bazel has to name the headers itself in order to track them.
compile_flags = [flag for flag in compile_flags if not flag.startswith("-isystem")]
description = {
    "include": tf.sysconfig.get_include(),
    "library": f"{tf.sysconfig.get_lib()}/libtensorflow_framework.so.2",
    "copts": [
        *flags.LIBRARY_FLAGS,
        *compile_flags,
        *flags.WARNING_FLAGS,
        *flags.UNIT_WARNING_FLAGS,
    ],
    "linkopts": flags.library_link_flags(),
}
print(json.dumps(description))
