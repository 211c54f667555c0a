"""What Bazel's own tools load from rules_cc, forwarded to the built-in rules."""

cc_binary = native.cc_binary
cc_library = native.cc_library
cc_toolchain = native.cc_toolchain
cc_toolchain_suite = native.cc_toolchain_suite
