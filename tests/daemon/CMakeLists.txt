if(NOT DROVER_BUILD_DAEMON)
  return()
endif()

# The tests find it beside droverd.
add_executable(hooked hooked.c)
target_link_libraries(hooked PRIVATE Drover::proxy)
set_target_properties(hooked PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
