"""Puts the kernels' sources into the package, and perhaps a library. pyproject.toml has the rest.

The library is the one that TF_DATABUF_PREBUILT names, as it does in pip_pkg.sh. Or it is compiled
here if TensorFlow is at hand, as with --no-build-isolation. An isolated build cannot know which
TensorFlow will load the kernels, and leaves them to their first use.
"""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

ROOT = Path(__file__).parent.absolute()
sys.path.insert(0, str(ROOT))

from tf_databuf._native import BuildError, library  # noqa: E402


class BuildWithKernels(build_py):
    def run(self) -> None:
        if self.editable_mode:  # A checkout builds its kernels when they are first used.
            super().run()
            return
        package = Path(self.build_lib, "tf_databuf").absolute()
        shutil.rmtree(package, ignore_errors=True)  # It may hold files that are gone since.
        super().run()

        native = package / "_native"
        for file in library.kernel_files(ROOT):
            (native / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / file, native / file)
        if prebuilt := os.environ.get("TF_DATABUF_PREBUILT"):
            shutil.copyfile(prebuilt, native / library.BUNDLED_NAME)
        elif importlib.util.find_spec("tensorflow"):
            try:
                library.build_once(native, native / library.BUNDLED_NAME)
            except BuildError as error:
                raise CompileError(str(error)) from None


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The library calls TensorFlow, never Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=BinaryDistribution,
    cmdclass={"build_py": BuildWithKernels, "bdist_wheel": WheelForAnyPython},
)
