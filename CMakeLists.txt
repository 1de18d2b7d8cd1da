cmake_minimum_required(VERSION 3.18)
project(qops VERSION 0.1.0 LANGUAGES CXX)

option(QOPS_PYTHON "Build the Python extension instead of installing the C++ library" OFF)
option(QOPS_QUICK_BUILD "Leave the kernels unoptimized, for a build that only checks results" OFF)
option(QOPS_WERROR "Treat warnings as errors" OFF)
set(QOPS_TARGETS all CACHE STRING
  "The targets to compile besides portable: all, models, or names from cpp/src/base/targets.h")

find_program(QOPS_CCACHE ccache)
if(QOPS_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Without this sloppiness, ccache skips every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${QOPS_CCACHE})
endif()

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_package(Threads REQUIRED)
include(cmake/targets.cmake)

function(qops_configure target)
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/cpp/include ${PROJECT_SOURCE_DIR}/cpp/src)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # The same bytes on every CPU, whatever flags an enclosing project passes down.
  target_compile_options(${target} PRIVATE
    -fno-fast-math -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra
    -Wno-missing-field-initializers -Wno-psabi
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pragma-clang-attribute> $<$<BOOL:${QOPS_WERROR}>:-Werror>
    # A precompiled header from ccache must stay valid when its inputs' timestamps change.
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  if(QOPS_PYTHON)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
endfunction()

# Precompiled twice: with the library's flags, and with the kernels'.
set(standard_headers <algorithm> <array> <atomic> <bit> <cmath> <cstring> <functional> <map>
  <memory> <mutex> <numeric> <optional> <span> <stdexcept> <string> <variant> <vector>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS cpp/src/base/*.cpp cpp/src/ops/*.cpp)
add_library(qops ${library_sources})
add_library(qops::qops ALIAS qops)
qops_configure(qops)
target_precompile_headers(qops PRIVATE ${standard_headers})
string(JOIN "," compiled_targets ${qops_compiled_targets})
target_compile_definitions(qops PUBLIC
  "$<BUILD_INTERFACE:QOPS_COMPILED_TARGETS=${compiled_targets}>")
target_compile_features(qops INTERFACE cxx_std_17)
target_include_directories(qops INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(qops PRIVATE Threads::Threads)
# Without an export macro, static and shared builds use the same object files.
set_target_properties(qops PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.1 DEFINE_SYMBOL "")

function(qops_add_kernel_library library)
  add_library(${library} OBJECT ${ARGN})
  qops_configure(${library})
  target_compile_options(${library} PRIVATE $<IF:$<BOOL:${QOPS_QUICK_BUILD}>,-DQOPS_QUICK_BUILD,-O3>
    # Allocating registers loop by loop keeps the tiles' inner loops free of spills and copies.
    $<$<CXX_COMPILER_ID:GNU>:-fira-region=all>)
  if(qops_architecture STREQUAL "aarch64")
    # GCC schedules before it allocates registers on Arm, which spills the GEMM's accumulators.
    target_compile_options(${library} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  endif()
endfunction()

# Owns the precompiled header that every target's kernels share.
file(CONFIGURE OUTPUT kernel_headers.cpp CONTENT "")
qops_add_kernel_library(qops_kernel_headers ${PROJECT_BINARY_DIR}/kernel_headers.cpp)
target_precompile_headers(qops_kernel_headers PRIVATE ${standard_headers})
if(qops_architecture STREQUAL "x86_64")
  target_precompile_headers(qops_kernel_headers PRIVATE <immintrin.h>)
endif()

# Each kernel file is compiled once per base target, and integer_*.cpp once per target.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS cpp/src/kernels/*.cpp)
foreach(target IN LISTS qops_compiled_targets)
  set(sources ${kernel_sources})
  if(NOT target STREQUAL qops_${target}_base)
    list(FILTER sources INCLUDE REGEX "/integer_[^/]*$")
  endif()
  qops_add_kernel_library(qops_${target} ${sources})
  target_precompile_headers(qops_${target} REUSE_FROM qops_kernel_headers)
  target_compile_definitions(qops_${target} PRIVATE QOPS_TARGET=${target})
  if(qops_${target}_architecture STREQUAL "model")
    target_compile_definitions(qops_${target} PRIVATE QOPS_QUICK_BUILD)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Few x86 CPUs run portable. Its kernels are inlined and unrolled explicitly, so -O1 costs them
    # little speed, and halves their compile time.
    if(NOT QOPS_QUICK_BUILD AND qops_architecture STREQUAL "x86_64"
       AND NOT qops_${target}_architecture STREQUAL "x86_64")
      target_compile_options(qops_${target} PRIVATE -O1 -Wno-maybe-uninitialized)
    endif()
    # GCC 12 warns of the deliberately undefined vectors in its own AVX-512 intrinsics.
    if(qops_${target}_vector_bytes EQUAL 64)
      target_compile_options(qops_${target} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
    endif()
  endif()
  target_sources(qops PRIVATE $<TARGET_OBJECTS:qops_${target}>)
endforeach()

# An object library, because nodes register themselves and nothing refers to them by name.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS cpp/src/runtime/*.cpp)
add_library(qops_runtime OBJECT EXCLUDE_FROM_ALL ${runtime_sources})
qops_configure(qops_runtime)
target_precompile_headers(qops_runtime REUSE_FROM qops)
target_link_libraries(qops_runtime PUBLIC qops)

if(QOPS_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  qops_configure(_core)
  # One translation unit instantiates pybind11's templates once.
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)
  target_link_libraries(_core PRIVATE qops_runtime qops)
  install(TARGETS _core LIBRARY DESTINATION qops)
else()
  include(GNUInstallDirs)
  include(CMakePackageConfigHelpers)
  set(config_directory ${CMAKE_INSTALL_LIBDIR}/cmake/qops)
  install(TARGETS qops EXPORT qopsTargets)
  install(DIRECTORY cpp/include/qops TYPE INCLUDE)
  install(EXPORT qopsTargets NAMESPACE qops:: DESTINATION ${config_directory})
  write_basic_package_version_file(qopsConfigVersion.cmake COMPATIBILITY SameMinorVersion)
  install(FILES cmake/qopsConfig.cmake ${PROJECT_BINARY_DIR}/qopsConfigVersion.cmake
    DESTINATION ${config_directory})
endif()
