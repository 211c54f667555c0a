"""The compiler's and the linker's flags, for every way of building: on first use, pip and Bazel."""

import re
from pathlib import Path

WARNING_FLAGS = ("-Wall", "-Wextra", "-Wno-unused-parameter", "-Wno-missing-field-initializers")
# For sources with TensorFlow's kernel headers, whose iterator copies a field that it never set.
KERNEL_WARNING_FLAGS = ("-Wno-unknown-warning-option", "-Wno-maybe-uninitialized")
# For many sources in one unit, where g++ takes all but the last for headers, and inlines so much of
# TensorFlow's Variant that it warns of branches that are never taken.
UNIT_WARNING_FLAGS = (*KERNEL_WARNING_FLAGS, "-Wno-subobject-linkage", "-Wno-array-bounds")
LIBRARY_FLAGS = ("-O2", "-ftree-vectorize", "-fPIC", "-fno-semantic-interposition")

# A library records its TensorFlow in its ELF name, which can be read without running any of it.
_ELF_NAME = "libtf_databuf-for-tensorflow-{}.so"


def tensorflow_flags() -> tuple[list[str], list[str]]:
    """The compile and link flags that code needs to call into the installed TensorFlow."""
    import tensorflow as tf

    major, minor = tf.__version__.split(".")[:2]
    include = tf.sysconfig.get_include()
    compile_flags = [
        *(flag for flag in tf.sysconfig.get_compile_flags() if not flag.startswith("-I")),
        f"-isystem{include}",
        "-DNDEBUG",  # TensorFlow's classes have another layout without it.
        f"-DTDB_TF_VERSION={int(major) * 100 + int(minor)}",
    ]
    link_flags = tf.sysconfig.get_link_flags()
    if prefix := dependency_prefix(Path(include)):
        libraries = prefix / "lib"
        abseil = sorted(f"-l:{file.name}" for file in libraries.glob("libabsl_*.so"))
        compile_flags.append(f"-isystem{prefix / 'include'}")
        link_flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-Wl,--as-needed"]
        link_flags += [*abseil, "-lprotobuf", "-lsnappy", "-l:libz.so.1"]
    return compile_flags, link_flags


def dependency_prefix(include: Path) -> Path | None:
    """Where Abseil, protobuf, Snappy and zlib are, for the TensorFlow with the headers `include`.

    None if it has its own, as those from PyPI do. conda-forge's uses those of its environment.
    """
    if (include / "absl").is_dir():
        return None
    return next((each for each in include.parents if (each / "include/absl").is_dir()), None)


def library_link_flags() -> list[str]:
    """The flags that link the kernel library and record the installed TensorFlow's version."""
    import tensorflow as tf

    return ["-shared", "-Wl,--no-undefined", f"-Wl,-soname,{_ELF_NAME.format(tf.__version__)}"]


def recorded_version(library: Path) -> str | None:
    """The TensorFlow version that `library` was built for; None if it is missing or has none."""
    if not library.exists():
        return None
    found = re.search(_ELF_NAME.format(r"([\w.+-]+)").encode() + b"\0", library.read_bytes())
    return found[1].decode() if found else None
