cmake_minimum_required(VERSION 3.21)
project(Drover VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Preforked servers without the thundering herd, and a PostgreSQL pooler")

option(DROVER_BUILD_DAEMON "Build droverd" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_BUILD_PROXY "Build libdrover-proxy, if what it needs is installed" ON)
option(DROVER_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_BUILD_TESTS "Build the tests (needs cmocka and Check)" OFF)
option(DROVER_WERROR "Treat warnings as errors" OFF)
set(DROVER_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core>=2.1)

# libdrover
include(cmake/Libraries.cmake)
add_subdirectory(src/prefork)
add_subdirectory(src/pool)

# libdrover-pq
add_subdirectory(src/pq)

# libdrover-proxy, and droverd
if(DROVER_BUILD_PROXY OR DROVER_BUILD_DAEMON)
  include(cmake/Proxy.cmake)
endif()
if(DROVER_BUILD_DAEMON)
  add_subdirectory(src/droverd)
endif()
if(DROVER_BUILD_DAEMON AND DROVER_INSTALL)
  include(cmake/Packaging.cmake)
endif()

if(DROVER_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(bench/pool)
endif()

if(DROVER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
