# All but api.c, from which cmake/Proxy.cmake makes the libraries.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX /api.c$)
add_library(drover_engine STATIC ${sources})
target_link_libraries(drover_engine PUBLIC drover_balance drover_console drover_move)
