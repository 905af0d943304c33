# A user's project, which takes the SDK from its source or, with INSTALLED, from an installation.
cmake_minimum_required(VERSION 3.21)
project(probe LANGUAGES C CXX)

if(INSTALLED)
  find_package(envbridge REQUIRED)
else()
  set(ENVBRIDGE_EXAMPLES ON CACHE BOOL "")
  add_subdirectory(../../../client/cpp envbridge)
endif()

add_executable(probe probe.cc)
target_link_libraries(probe PRIVATE envbridge::envbridge)
target_compile_options(probe PRIVATE -fno-exceptions -fno-rtti -Wall -Wextra -Wpedantic -Werror)
