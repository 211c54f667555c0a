workspace(name = "tf_databuf")

load("//bazel:tensorflow.bzl", "installed_tensorflow")

installed_tensorflow(name = "tensorflow")

# Bazel's own tools load these. One small stand-in spares the downloads, so the build works offline.
[
    local_repository(
        name = name,
        path = "bazel/stand_ins",
    )
    for name in ("bazel_skylib", "rules_cc", "rules_python")
]
