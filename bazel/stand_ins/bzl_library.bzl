"""What Bazel's own tools load from bazel_skylib."""

def bzl_library(name, srcs = [], **_):
    native.filegroup(name = name, srcs = srcs)
