load("@tensorflow//:flags.bzl", "COPTS", "LIBRARY_LINKOPTS")

# Each is compiled as one unit, for the reason that tf_databuf/_native/toolchain.py gives.
UNITS = {
    "core": glob(["kernels/core/**/*.cc"]),
    "kernels": glob(
        ["kernels/**/*.cc"],
        exclude = ["kernels/core/**"],
    ),
}

[
    genrule(
        name = name + "_unit",
        outs = [name + "_unit.cc"],
        cmd = "printf '#include \"%s\"\\n' " + " ".join(sources) + " >$@",
    )
    for name, sources in UNITS.items()
]

cc_library(
    name = "core",
    srcs = ["core_unit.cc"],
    hdrs = glob(["kernels/core/**/*.h"]),
    copts = COPTS,
    linkstatic = True,
    textual_hdrs = UNITS["core"],
    deps = ["@tensorflow"],
)

cc_library(
    name = "kernels",
    srcs = ["kernels_unit.cc"] + glob(
        ["kernels/**/*.h"],
        exclude = ["kernels/core/**"],
    ),
    copts = COPTS,
    linkstatic = True,
    textual_hdrs = UNITS["kernels"],
    deps = [
        ":core",
        "@tensorflow",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtf_databuf.so",
    linkopts = LIBRARY_LINKOPTS,
    linkshared = True,
    deps = [":kernels"],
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
