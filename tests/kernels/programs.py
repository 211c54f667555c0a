"""Builds C++ test programs from the kernels' core."""

from pathlib import Path

import tensorflow as tf

from tf_databuf._native import library, toolchain

ROOT = Path(__file__).parents[2]


def build_program(main, flags, compiler=None):
    """Links `main` with the .cc file beside each header that it needs; gives the program's path."""
    sources, files, pending = set(), set(), [main.relative_to(ROOT)]
    while pending:
        source = pending.pop()
        sources.add(source)
        files |= toolchain.included_files(ROOT, source)
        beside = {file.with_suffix(".cc") for file in files} - sources
        pending = [file for file in beside if (ROOT / file).exists()]
    objects = library.cache_folder() / "objects"
    rpath = f"-Wl,-rpath,{tf.sysconfig.get_lib()}"  # Environments share the cache, but not this.
    program = objects / f"{main.stem}-{toolchain.digest(ROOT, files, *flags, rpath)}"
    tools = toolchain.Toolchain(ROOT, objects, flags, compiler)
    tools.build([[source] for source in sorted(sources)], program, [rpath])
    return program
