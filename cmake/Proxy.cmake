# libdrover-proxy: the layers of the engine, and the two libraries that are made of them.
set(proxy_layers base wire sql parse config io ipc cluster backend catalog backend_pool monitor
                 session relay balance hooks login move admin console)

# A project that fetches this one for libdrover alone need not have any of this.
if(DROVER_BUILD_DAEMON)
  set(need REQUIRED)
else()
  set(need QUIET)
endif()
find_package(OpenSSL 3 ${need})
pkg_check_modules(DROVER_ENGINE ${need} IMPORTED_TARGET GLOBAL ${DROVER_PROXY_MODULES})
find_path(UTHASH_INCLUDE_DIR uthash.h)
if(NOT DROVER_BUILD_DAEMON AND NOT (OPENSSL_FOUND AND DROVER_ENGINE_FOUND AND UTHASH_INCLUDE_DIR))
  list(JOIN DROVER_PROXY_MODULES ", " names)
  message(STATUS "Drover: no Drover::proxy, which needs OpenSSL 3, uthash, ${names}")
  return()
endif()

# A layer is built only for what links it.
foreach(layer IN LISTS proxy_layers ITEMS proxy)
  add_subdirectory(src/${layer} EXCLUDE_FROM_ALL)
endforeach()

# The engine's own names have no prefix. So the static library is one object, in which they are
# local, and cannot clash with the application's.
list(TRANSFORM proxy_layers PREPEND drover_ OUTPUT_VARIABLE parts)
list(APPEND parts drover_engine drover_fair_queue)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
add_custom_command(OUTPUT drover-proxy.o
  COMMAND ${CMAKE_LINKER} -r -o drover-proxy.o $<TARGET_OBJECTS:drover_proxy_objects>
          --start-group ${archives} --end-group
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden drover-proxy.o
  DEPENDS ${parts} drover_proxy_objects $<TARGET_OBJECTS:drover_proxy_objects>
  VERBATIM)

list(JOIN DROVER_PROXY_MODULES ", " pc_proxy_modules)
string(REPLACE ">=" " >= " pc_proxy_modules "${pc_proxy_modules}")
drover_library(drover_proxy proxy ${PROJECT_BINARY_DIR}/drover-proxy.o)
target_sources(drover_proxy_objects PRIVATE src/proxy/api.c)
target_link_libraries(drover_proxy_objects PUBLIC drover_engine)
target_link_libraries(drover_proxy PRIVATE drover_engine PUBLIC drover)
target_link_libraries(drover_proxy_static PUBLIC drover_static
                      PRIVATE PkgConfig::DROVER_ENGINE OpenSSL::SSL OpenSSL::Crypto)
set_target_properties(drover_proxy_static PROPERTIES LINKER_LANGUAGE C)
target_link_options(drover_proxy PRIVATE LINKER:-z,nodelete)
set_property(TARGET drover_proxy APPEND PROPERTY INSTALL_RPATH $ORIGIN)
if(NOT DROVER_INSTALL)
  set_target_properties(drover_proxy_objects drover_proxy drover_proxy_static
                        PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
