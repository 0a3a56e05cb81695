# A project outside the tree, which gets Drover from an installed package or from DROVER_GIT.
cmake_minimum_required(VERSION 3.21)
project(consumer C)

if(DROVER_GIT)
  include(FetchContent)
  FetchContent_Declare(Drover GIT_REPOSITORY ${DROVER_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(Drover)
else()
  find_package(Drover 0.1 REQUIRED)
endif()

add_executable(echo echo.c)
target_link_libraries(echo PRIVATE Drover::drover)
add_executable(echo_static echo.c)
target_link_libraries(echo_static PRIVATE Drover::drover_static)

install(TARGETS echo_static)
