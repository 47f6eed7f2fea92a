cmake_minimum_required(VERSION 3.18...3.31)
project(glmnet_bridge LANGUAGES CXX)

option(GB_SANITIZE "Build under AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('pythran').submodule_search_locations[0])"
  OUTPUT_VARIABLE XSIMD_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

if(GB_SANITIZE)
  add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

set(SRC "${CMAKE_CURRENT_SOURCE_DIR}/glmnet_bridge/_core/src")
file(GLOB BINDINGS CONFIGURE_DEPENDS "${SRC}/bindings/*.cpp")
file(GLOB KERNELS CONFIGURE_DEPENDS "${SRC}/kernels/*.cpp")

nanobind_add_module(_native NOMINSIZE ${BINDINGS})
target_include_directories(_native PRIVATE "${SRC}")
target_compile_options(_native PRIVATE -Wall -Wextra)

# Every kernel is compiled once for each instruction set, into a namespace of that name.
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${KERNELS})
  target_include_directories(kernels_${isa} PRIVATE "${SRC}")
  target_include_directories(kernels_${isa} SYSTEM PRIVATE "${XSIMD_INCLUDE_DIR}")
  target_compile_definitions(kernels_${isa} PRIVATE GB_ISA=${isa})
  # Fused multiply-adds are written out where wanted: compensated sums break under implicit ones.
  target_compile_options(kernels_${isa} PRIVATE
    -Wall -Wextra -Wno-uninitialized -Wno-maybe-uninitialized -ffp-contract=off -fno-math-errno ${ARGN})
  target_sources(_native PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

# The baseline comes first, so that the linker keeps its copy of any shared inline function.
add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(_native PRIVATE GB_X86)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512cd -mfma)
endif()

install(TARGETS _native LIBRARY DESTINATION glmnet_bridge/_core)
