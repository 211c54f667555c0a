load("@tensorflow//:flags.bzl", "COPTS", "LIBRARY_LINKOPTS")

cc_library(
    name = "core",
    srcs = glob(["kernels/core/**/*.cc"]),
    hdrs = glob(["kernels/core/**/*.h"]),
    copts = COPTS,
    linkstatic = True,
    deps = ["@tensorflow"],
)

cc_binary(
    name = "libtf_databuf.so",
    srcs = glob(
        [
            "kernels/**/*.cc",
            "kernels/**/*.h",
        ],
        exclude = ["kernels/core/**"],
    ),
    copts = COPTS,
    linkopts = LIBRARY_LINKOPTS,
    linkshared = True,
    deps = [
        ":core",
        "@tensorflow",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = glob(
        ["tests/kernels/**/*.cc"],
        exclude = [
            "**/*_fuzzer.cc",
            "**/*_test.cc",
        ],
    ),
    hdrs = glob(["tests/kernels/**/*.h"]),
    copts = COPTS,
    linkstatic = True,
    deps = [":core"],
)

[
    cc_test(
        name = source.split("/")[-1].removesuffix(".cc"),
        srcs = [source],
        copts = COPTS,
        deps = [
            ":core",
            ":testing",
        ],
    )
    for source in glob(["tests/kernels/**/*_test.cc"])
]
