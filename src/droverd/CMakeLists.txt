add_executable(droverd main.c)
target_link_libraries(droverd PRIVATE drover_proxy_objects)
set_target_properties(droverd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
