"""What Bazel's own tools load from rules_python, forwarded to the built-in rules."""

py_binary = native.py_binary
py_library = native.py_library
py_test = native.py_test
