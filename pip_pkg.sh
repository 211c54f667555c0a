#!/usr/bin/env bash
# Turns the Bazel build into a wheel that installs and runs without a compiler.
#
#   ./pip_pkg.sh [FOLDER]    writes the wheel and an sdist into FOLDER (default: dist)
#
# The wheel is for the TensorFlow that $PYTHON (default: python3) imports, and requires that version.
set -euo pipefail

destination=$(realpath -m "${1:-dist}")
PYTHON=$(command -v "${PYTHON:-python3}") || { echo "pip_pkg.sh: Python not found." >&2; exit 1; }
export PYTHON=$(realpath -s "$PYTHON")
cd "$(dirname "$0")"
"$PYTHON" -c 'import build.util, setuptools.command.bdist_wheel' 2>/dev/null ||
  { echo "pip_pkg.sh: first run: $PYTHON -m pip install build 'setuptools>=77'" >&2; exit 1; }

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

mkdir -p "$destination"
mv -v "$work"/*.tar.gz "$work"/*.whl "$destination"
