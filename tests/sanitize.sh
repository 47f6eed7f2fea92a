#!/usr/bin/env bash
# Builds the core under AddressSanitizer and UBSan, and runs the tests that reach it directly.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(realpath --no-symlinks "${PYTHON:?set PYTHON, or run make sanitize}")
export PATH="$(dirname "$python"):$PATH"

cmake -S . -B build/sanitize -G Ninja -DGB_SANITIZE=ON -DPython_EXECUTABLE="$python" \
    -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)" > /dev/null
cmake --build build/sanitize

# A copy of the package holds the instrumented core. With -S the installed one is not hooked in.
rm -rf build/sanitize/copy
mkdir build/sanitize/copy
cp -r glmnet_bridge tests pyproject.toml build/sanitize/copy
cp build/sanitize/_native*.so build/sanitize/copy/glmnet_bridge/_core
cd build/sanitize/copy
packages=$("$python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")

# Python itself is not instrumented and frees little at exit, so leaks are not looked for.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH="$PWD:$packages" \
    "$python" -S -m pytest -q --capture=sys ${@:-tests/core tests/ensemble/test_kernels.py \
    tests/ensemble/test_compiled.py tests/engine/test_small_fits.py tests/path/test_compiled_path.py \
    tests/grouped/test_compiled_criteria.py tests/survival/test_risk_sets.py}
