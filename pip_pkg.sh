#!/usr/bin/env bash
# Turns the Bazel build into a manylinux wheel that installs and runs without a compiler.
#
#   ./pip_pkg.sh [FOLDER]    writes the wheel and an sdist into FOLDER (default: dist)
#
# The wheel is for the TensorFlow that $PYTHON (default: python3) imports, and requires that version.
set -euo pipefail

destination=$(realpath -m "${1:-dist}")
PYTHON=$(command -v "${PYTHON:-python3}") || { echo "pip_pkg.sh: Python not found." >&2; exit 1; }
export PYTHON=$(realpath -s "$PYTHON")
cd "$(dirname "$0")"
"$PYTHON" -c 'import auditwheel, build.util, setuptools.command.bdist_wheel' 2>/dev/null || {
  echo "pip_pkg.sh: first run: $PYTHON -m pip install auditwheel build patchelf 'setuptools>=77'" >&2
  exit 1
}

"${BAZEL:-bazel}" build //:libtf_databuf.so
export TF_DATABUF_PREBUILT=$PWD/bazel-bin/libtf_databuf.so
version=$("$PYTHON" -c 'import pathlib, sys; from tf_databuf._native import flags
print(flags.recorded_version(pathlib.Path(sys.argv[1])))' "$TF_DATABUF_PREBUILT")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$PYTHON" -m build --sdist --no-isolation --skip-dependency-check --outdir "$work" .
tar -xzf "$work"/*.tar.gz -C "$work"
sources=$(echo "$work"/*/)
sed -i "/^dependencies/s/\"tensorflow[^\"]*\"/\"tensorflow==$version\"/" "$sources/pyproject.toml"
"$PYTHON" -m build --wheel --no-isolation --skip-dependency-check --outdir "$work" "$sources"

# TensorFlow's library is loaded by the time that ours is, and a second copy would be of no use.
PATH=$(dirname "$PYTHON"):$PATH "$PYTHON" -m auditwheel repair \
  --exclude libtensorflow_framework.so.2 --wheel-dir "$destination" "$work"/*.whl
mv -v "$work"/*.tar.gz "$destination"
