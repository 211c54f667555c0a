import subprocess

from tests.kernels.programs import ROOT
from tf_databuf._native import flags, toolchain


def test_no_two_headers_define_one_name():
    """The linker would silently give both classes the same destructor."""
    headers = sorted(path.relative_to(ROOT) for path in ROOT.glob("kernels/**/*.h"))
    source = "".join(f'#include "{header}"\n' for header in headers)
    command = [*toolchain.find_compiler(), *flags.tensorflow_flags()[0], "-I.", "-fsyntax-only"]
    done = subprocess.run(
        [*command, "-xc++", "-"], input=source, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:3000]
