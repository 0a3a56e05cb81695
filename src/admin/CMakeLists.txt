include(dashboard/Embed.cmake)

# Programs stand alone, and the shared libdrover-proxy uses the shared libdrover.
drover_layer(admin PUBLIC drover_login drover_monitor
             $<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>,drover,drover_static>)
target_include_directories(drover_admin PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(drover_admin PUBLIC DROVER_VERSION="${PROJECT_VERSION}")
