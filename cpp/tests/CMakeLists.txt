# The C++ checks, which mk/checks.mk builds for other CPUs, compilers and flags. This project
# adds qops as a subdirectory, so its flags reach the library.
cmake_minimum_required(VERSION 3.18)
project(qops_tests LANGUAGES CXX)

add_subdirectory(../.. qops EXCLUDE_FROM_ALL)

function(add_check name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ../include ../src)
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_compile_options(${name} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${QOPS_WERROR}>:-Werror>)
endfunction()

# The cases only build arguments, so optimizing them would only slow the build.
file(GLOB case_sources CONFIGURE_DEPENDS *_cases.cpp)
add_check(digests digests.cpp digest.cpp samples.cpp ${case_sources})
target_compile_options(digests PRIVATE -O0)
set_source_files_properties(digest.cpp samples.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(digests PRIVATE qops_runtime qops)

get_directory_property(compiled_targets DIRECTORY ../.. DEFINITION qops_compiled_targets)
foreach(target IN LISTS compiled_targets)
  add_library(float16_${target} OBJECT float16_kernels.cpp)
  target_include_directories(float16_${target} PRIVATE ../src)
  target_compile_features(float16_${target} PRIVATE cxx_std_20)
  target_compile_definitions(float16_${target} PRIVATE QOPS_TARGET=${target})
  target_compile_options(float16_${target} PRIVATE -fno-fast-math -Wno-psabi
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pragma-clang-attribute>)
  target_link_libraries(digests PRIVATE float16_${target})
endforeach()

find_package(Threads REQUIRED)
file(GLOB_RECURSE base_sources CONFIGURE_DEPENDS ../src/base/*.cpp)
add_check(pool_test pool_test.cpp ${base_sources})
target_link_libraries(pool_test PRIVATE Threads::Threads)
