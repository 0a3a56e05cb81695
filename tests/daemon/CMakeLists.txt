if(NOT DROVER_BUILD_DAEMON)
  return()
endif()

# The tests find it beside droverd.
add_executable(hooked hooked.c)
target_link_libraries(hooked PRIVATE Drover::proxy)
set_target_properties(hooked PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# For test_move.py: a droverd in whose shared memory everything lies elsewhere. Its own daemon.c
# takes the place of the library's.
add_executable(droverd_other_layout ${PROJECT_SOURCE_DIR}/src/droverd/main.c
               ${PROJECT_SOURCE_DIR}/src/proxy/daemon.c)
target_compile_definitions(droverd_other_layout PRIVATE AREA_PADDING=5000)
target_link_libraries(droverd_other_layout PRIVATE drover_proxy_objects)
set_target_properties(droverd_other_layout PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
