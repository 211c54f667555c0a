"""Which library gets loaded, shown on a package whose kernels take no time to compile."""

import contextlib
import ctypes
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

from tests.processes import Child, wait_until
from tf_databuf._native import BuildError, cache, flags, library, toolchain

load = library.load.__wrapped__  # As in a new process.


def write_kernels(root, answer=42):
    kernels = root / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    (kernels / "answer.h").write_text(f"constexpr int kAnswer = {answer};\n")
    (kernels / "answer.cc").write_text(
        '#include "kernels/answer.h"\nextern "C" int Answer() { return kAnswer; }\n'
    )
    (kernels / "other.cc").write_text("int Other() { return 0; }\n")


def answer_of(loaded):
    return ctypes.CDLL(str(loaded.path)).Answer()


def bundle(package, source, version):
    """Gives `package` a library of `source` that claims to be built for TensorFlow `version`."""
    name = flags.library_link_flags()[-1].replace(tf.__version__, version)
    output = package / library.BUNDLED_NAME
    command = ["c++", "-shared", "-fPIC", name, "-xc++", "-", "-o", output]
    subprocess.run(command, input=source, text=True, check=True)


class Compiler:
    """A $CXX that logs the sources it compiles, and waits while the file `hold` exists."""

    def __init__(self, folder):
        self.hold = folder / "hold"
        self._log = folder / "compiler.log"
        self._log.touch()
        script = folder / "compiler.sh"
        script.write_text(
            f'echo "$@" >> "{self._log}"\n'
            f'while [ -e "{self.hold}" ]; do sleep 0.05; done\n'
            'exec c++ "$@"\n'
        )
        self.command = shlex.join(["sh", str(script)])

    def runs(self):
        lines = map(str.split, self._log.read_text().splitlines())
        sources = ([Path(word).name for word in words if word.endswith(".cc")] for words in lines)
        return sorted(filter(None, sources))

    def compiled(self):
        return sorted(name for run in self.runs() for name in run)


@pytest.fixture(autouse=True)
def compiler(tmp_path, monkeypatch):
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("CXX", compiler.command)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    yield compiler
    compiler.hold.unlink(missing_ok=True)


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "site packages" / "tf_databuf" / "_native"
    write_kernels(folder)
    return folder


@pytest.fixture
def checkout(tmp_path):
    write_kernels(tmp_path / "checkout")
    return tmp_path / "checkout"


def load_checkout(root):
    return load(root / "tf_databuf" / "_native")


def remove_compilers(monkeypatch):
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")


def cached_names():
    return sorted(path.name for path in cache.cache_folder().iterdir())


def start_loading(package, started):
    environment = dict(os.environ)

    def run():
        os.environ.update(environment)
        with started.open("w") as sys.stderr:
            return answer_of(library.load(package))

    return Child(run)


def test_bundled_library_needs_no_compiler_and_no_cache(package, monkeypatch, capsys):
    bundled = package / library.BUNDLED_NAME
    library.build_once(package, bundled)
    assert flags.recorded_version(bundled) == tf.__version__
    assert sorted(os.listdir(package)) == ["kernels", library.BUNDLED_NAME]

    remove_compilers(monkeypatch)
    loaded = load(package)
    assert (loaded.path, answer_of(loaded)) == (bundled, 42)
    assert not cache.cache_folder().exists()
    assert capsys.readouterr().err == ""


def test_library_for_another_tensorflow_never_runs(package, monkeypatch, capsys):
    bundle(package, "int crash = (__builtin_trap(), 0);", "2.15.1")
    loaded = load(package)
    assert answer_of(loaded) == 42
    assert f"compiling the kernels for TensorFlow {tf.__version__}" in capsys.readouterr().err
    assert cached_names() == [loaded.path.name, f"{loaded.path.name}.lock"]

    remove_compilers(monkeypatch)
    assert load(package).path == loaded.path
    assert capsys.readouterr().err == ""


def test_library_with_an_undefined_symbol_is_built_again(package):
    bundle(package, "int Missing(); int Call() { return Missing(); }", tf.__version__)
    assert answer_of(load(package)) == 42


def test_upgraded_package_is_built_again(package):
    load(package)
    write_kernels(package, answer=7)
    assert answer_of(load(package)) == 7


def test_no_compiler_gives_one_message_with_both_remedies(package, monkeypatch, capsys):
    bundle(package, "", "2.15.1")
    remove_compilers(monkeypatch)
    with pytest.raises(BuildError, match=r"Install g\+\+.*Or install TensorFlow 2\.15\.1") as error:
        load(package)
    assert error.value.__suppress_context__
    assert capsys.readouterr().err == ""


def test_wrong_cxx_is_named(package, monkeypatch):
    monkeypatch.setenv("CXX", "g++-99")
    with pytest.raises(BuildError, match=r"looked for g\+\+-99"):
        load(package)


def test_unwritable_cache_is_named(package, tmp_path):
    (tmp_path / "my cache").write_text("not a folder")
    with pytest.raises(BuildError, match=r"my cache.*XDG_CACHE_HOME"):
        load(package)


def test_failed_build_shows_the_diagnostic_and_leaves_no_library(package):
    write_kernels(package, answer="undeclared")
    with pytest.raises(BuildError, match=r"answer\.h:1.*undeclared"):
        load(package)
    assert [Path(name).suffix for name in cached_names()] == [".lock"]


def test_processes_that_start_together_build_once(package, compiler, tmp_path):
    messages = [tmp_path / f"stderr{i}" for i in range(3)]
    compiler.hold.touch()
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(start_loading(package, file)) for file in messages]
        wait_until(
            lambda: all(file.exists() and "compiling" in file.read_text() for file in messages),
            "all have found that there is no library",
        )
        compiler.hold.unlink()
        assert [child.result() for child in children] == [42, 42, 42]
    assert compiler.compiled() == ["answer.cc", "other.cc"]


def test_killed_build_is_cleared_away_by_the_next(package, compiler, tmp_path):
    compiler.hold.touch()
    with start_loading(package, tmp_path / "stderr"):
        wait_until(compiler.compiled, "the compiler runs")
    (work,) = cache.cache_folder().glob("*.work-*")
    compiler.hold.unlink()
    for lock in work.glob("*.lock"):
        with toolchain.locked(lock.with_suffix("")):
            pass  # The orphaned compiler has ended.

    loaded = load(package)
    assert answer_of(loaded) == 42
    assert cached_names() == [loaded.path.name, f"{loaded.path.name}.lock"]


def test_checkout_compiles_only_what_changed(checkout, compiler):
    assert answer_of(load_checkout(checkout)) == 42
    write_kernels(checkout, answer=7)
    assert answer_of(load_checkout(checkout)) == 7
    assert compiler.compiled() == ["answer.cc", "answer.cc", "other.cc"]


def test_warnings_are_errors_only_in_a_checkout(checkout, package):
    for root in (checkout, package):
        (root / "kernels" / "other.cc").write_text("void Other() { int unused; }\n")
    with pytest.raises(BuildError, match="unused"):
        load_checkout(checkout)
    assert answer_of(load(package)) == 42


def test_building_prunes_what_has_not_been_used_for_a_month(checkout, package):
    write_kernels(package, answer=1)
    in_use, unused = load(package).path, load_checkout(checkout).path
    long_ago = time.time() - cache.KEEP_UNUSED_SECONDS - 60
    for path in cache.cache_folder().rglob("*"):
        os.utime(path, (long_ago, long_ago))

    load(package)
    write_kernels(checkout, answer=7)
    load_checkout(checkout)
    assert in_use.exists()
    assert not unused.exists()
    objects = cache.cache_folder().glob("objects/*.o")
    assert sorted(path.name.partition("-")[0] for path in objects) == ["answer", "other"]


def test_a_first_build_takes_sources_together_and_an_edit_splits_their_unit(checkout, compiler):
    for name in ("a", "z"):
        (checkout / f"kernels/{name}.cc").write_text(f"int {name} = 0;\n")
    load_checkout(checkout)
    assert compiler.runs() == [["a.cc", "answer.cc"], ["other.cc", "z.cc"]]
    for answer in (7, 8):
        write_kernels(checkout, answer)
        assert answer_of(load_checkout(checkout)) == answer
    assert compiler.compiled() == ["a.cc"] * 2 + ["answer.cc"] * 3 + ["other.cc", "z.cc"]


def test_a_long_build_reports_its_progress(package, compiler, monkeypatch, capsys):
    monkeypatch.setattr(toolchain, "REPORT_EVERY_SECONDS", 0.01)
    compiler.hold.touch()
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load, package)
        try:
            wait_until(lambda: "0 of 2 files compiled" in capsys.readouterr().err, "it reports")
        finally:
            compiler.hold.unlink()
    assert answer_of(loading.result()) == 42
