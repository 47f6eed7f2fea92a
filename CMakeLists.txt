cmake_minimum_required(VERSION 3.19...3.31)
project(glmnet_bridge LANGUAGES CXX)

option(GB_SANITIZE "Build under AddressSanitizer and UBSan" OFF)
option(GB_MODULE "Build the Python module, and not only the kernels and their check" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Every compiler's flags are in this branch, and its built-ins in src/compiler.hpp.
# Fused multiply-adds are written out where wanted: compensated sums break under implicit ones.
if(MSVC)
  if(MSVC_VERSION LESS 1930)
    message(FATAL_ERROR "Visual Studio 2022 or later is needed: earlier ones fuse multiply-adds.")
  endif()
  # C4244 and C4267 report each conversion of a count, which GCC's -Wall does not.
  set(COMMON_FLAGS /W3 /wd4244 /wd4267 /permissive- /Zc:lambda /bigobj)
  set(KERNEL_FLAGS /fp:precise)
  set(AVX2_FLAGS /arch:AVX2)
  set(AVX512_FLAGS /arch:AVX512)
  add_compile_definitions(NOMINMAX)
else()
  set(COMMON_FLAGS -Wall -Wextra)
  set(KERNEL_FLAGS -ffp-contract=off -fno-math-errno)
  set(AVX2_FLAGS -mavx2 -mfma)
  set(AVX512_FLAGS -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512cd -mfma)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # which misreads its own AVX-512 headers
    list(APPEND KERNEL_FLAGS -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # which spills wide vectors to an unaligned stack
    list(APPEND KERNEL_FLAGS -Wa,-muse-unaligned-vector-move)
  endif()
  if(GB_SANITIZE)
    add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all)
    add_link_options(-fsanitize=address,undefined)
  endif()
endif()

if(GB_MODULE)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
endif()
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('pythran').submodule_search_locations[0])"
  OUTPUT_VARIABLE XSIMD_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(TO_CMAKE_PATH "${XSIMD_INCLUDE_DIR}" XSIMD_INCLUDE_DIR)

set(SRC "${CMAKE_CURRENT_SOURCE_DIR}/glmnet_bridge/_core/src")
file(GLOB BINDINGS CONFIGURE_DEPENDS "${SRC}/bindings/*.cpp")
file(GLOB KERNELS CONFIGURE_DEPENDS "${SRC}/kernels/*.cpp")
include_directories("${SRC}")

# Every kernel is compiled once for each instruction set, into a namespace of that name.
macro(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${KERNELS})
  target_include_directories(kernels_${isa} SYSTEM PRIVATE "${XSIMD_INCLUDE_DIR}")
  target_compile_definitions(kernels_${isa} PRIVATE GB_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE ${COMMON_FLAGS} ${KERNEL_FLAGS} ${ARGN})
  list(APPEND KERNEL_OBJECTS $<TARGET_OBJECTS:kernels_${isa}>)
endmacro()

# The compiler is asked, since a Mac builds for either processor whatever its own.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #if !defined(__x86_64__) && !defined(_M_X64)
  #error
  #endif
  int main() {}" TARGETS_X86)

# The baseline comes first, so that the linker keeps its copy of any shared inline function.
add_kernels(baseline)
if(TARGETS_X86)
  add_compile_definitions(GB_X86)
  add_kernels(avx2 ${AVX2_FLAGS})
  add_kernels(avx512 ${AVX512_FLAGS})
endif()

if(GB_MODULE)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NOMINSIZE ${BINDINGS} ${KERNEL_OBJECTS})
  target_compile_options(_native PRIVATE ${COMMON_FLAGS})
  install(TARGETS _native LIBRARY DESTINATION glmnet_bridge/_core)
endif()

# For `make portable`.
add_executable(check_kernels EXCLUDE_FROM_ALL
  tests/portable/check.cpp tests/portable/cases.cpp tests/portable/plain_blas.cpp ${KERNEL_OBJECTS})
target_compile_options(check_kernels PRIVATE ${COMMON_FLAGS} ${KERNEL_FLAGS})
