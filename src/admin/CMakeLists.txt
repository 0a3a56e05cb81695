pkg_check_modules(EVENT_HTTP REQUIRED IMPORTED_TARGET libevent_extra>=2.1)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.11)
include(dashboard/Embed.cmake)

drover_layer(admin PUBLIC drover_login drover_monitor drover_static
             PRIVATE PkgConfig::EVENT_HTTP PkgConfig::JANSSON)
target_include_directories(drover_admin PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(drover_admin PUBLIC DROVER_VERSION="${PROJECT_VERSION}")
