#!/usr/bin/env bash
# Builds the kernels with other compilers and for other machines, with warnings as errors, and holds
# each build to the answers of the plain one.
#
#     tests/portable/run.sh [clang] [arm] [windows]
#
# On Debian for x86-64 it needs: clang g++-aarch64-linux-gnu qemu-user g++-mingw-w64-x86-64-posix wine
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(realpath --no-symlinks "${PYTHON:?set PYTHON, or run make portable}")
export PATH="$(dirname "$python"):$PATH"
plain=${PLAIN_BUILD:?set PLAIN_BUILD, or run make portable}
answers=$plain/answers.txt

build() {
    local folder=build/$1
    shift
    cmake -S . -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
        -DPython_EXECUTABLE="$python" "$@" > /dev/null
    cmake --build "$folder" --target all check_kernels -- --quiet
}

cross_build() {
    build "$1" -DCMAKE_SYSTEM_NAME="$2" -DCMAKE_CXX_COMPILER="$3" -DGB_MODULE=OFF -DCMAKE_EXE_LINKER_FLAGS=-static
}

check_clang() {
    build clang -DCMAKE_CXX_COMPILER=clang++ -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)"
    build/clang/check_kernels compare "$answers"
}

check_arm() {
    CXXFLAGS=-Wno-psabi cross_build arm Linux aarch64-linux-gnu-g++
    qemu-aarch64 build/arm/check_kernels compare "$answers"
}

check_windows() {
    cross_build windows Windows x86_64-w64-mingw32-g++-posix
    WINEPREFIX=$PWD/build/windows/wine WINEDEBUG=-all wine build/windows/check_kernels.exe compare "$answers"
}

cmake --build "$plain" --target check_kernels -- --quiet
"$plain/check_kernels" write "$answers"
echo plain
"$plain/check_kernels" compare "$answers"
for machine in ${@:-clang arm windows}; do
    echo "$machine"
    "check_$machine"
done
