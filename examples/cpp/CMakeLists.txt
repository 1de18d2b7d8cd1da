cmake_minimum_required(VERSION 3.18)
project(qops_example LANGUAGES CXX)

set(QOPS_CHECKOUT "" CACHE PATH "Build qops from this checkout instead of finding it installed")
if(QOPS_CHECKOUT)
  add_subdirectory(${QOPS_CHECKOUT} qops)
else()
  find_package(qops 0.1 REQUIRED)
endif()

add_executable(edges edges.cpp)
target_link_libraries(edges PRIVATE qops::qops)
