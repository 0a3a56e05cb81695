# How a library of this project is built, named, installed and found.
include(CMakePackageConfigHelpers)

option(DROVER_INSTALL "Install what is built" ${PROJECT_IS_TOP_LEVEL})

file(READ ${PROJECT_SOURCE_DIR}/include/drover/version.h version_header)
foreach(line "MAJOR ${PROJECT_VERSION_MAJOR}" "MINOR ${PROJECT_VERSION_MINOR}"
             "PATCH ${PROJECT_VERSION_PATCH}" "STRING \"${PROJECT_VERSION}\"")
  if(NOT version_header MATCHES "#define DROVER_VERSION_${line}\n")
    message(FATAL_ERROR "include/drover/version.h must define DROVER_VERSION_${line}")
  endif()
endforeach()

# What libdrover-proxy needs beside OpenSSL, uthash and libdrover, as pkg-config knows it.
set(DROVER_PROXY_MODULES libevent_extra>=2.1 jansson>=2.11 libidn liburing>=2.3 libxxhash)

set(DROVER_SOVERSION 0)
set(DROVER_CMAKE_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/Drover)

# drover_library(NAME EXPORT_NAME [OBJECT]): NAME_objects takes the sources. From it come the shared
# library NAME (Drover::EXPORT_NAME) and, unless it is to hold OBJECT instead, the static one
# NAME_static (Drover::EXPORT_NAME_static). Link what they need to all three. Installs
# cmake/FILE.pc.in, where FILE is NAME with dashes.
function(drover_library name export_name)
  string(REPLACE "_" "-" file ${name})
  add_library(${name}_objects OBJECT)
  add_library(${name} SHARED $<TARGET_OBJECTS:${name}_objects>)
  if(ARGN)
    add_library(${name}_static STATIC ${ARGN})
  else()
    add_library(${name}_static STATIC $<TARGET_OBJECTS:${name}_objects>)
  endif()
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${DROVER_SOVERSION})
  foreach(suffix "" _static)
    add_library(Drover::${export_name}${suffix} ALIAS ${name}${suffix})
    set_target_properties(${name}${suffix} PROPERTIES OUTPUT_NAME ${file}
                          EXPORT_NAME ${export_name}${suffix})
    target_include_directories(${name}${suffix} INTERFACE
                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endforeach()
  if(NOT DROVER_INSTALL)
    return()
  endif()
  install(TARGETS ${name} ${name}_static EXPORT ${name}-targets
          LIBRARY COMPONENT libraries NAMELINK_COMPONENT development
          ARCHIVE COMPONENT development)
  install(EXPORT ${name}-targets NAMESPACE Drover:: DESTINATION ${DROVER_CMAKE_DIR}
          COMPONENT development)

  # The .pc file finds the prefix from its own place, so `cmake --install --prefix` needs no help.
  file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/${file}.pc.in ${PROJECT_BINARY_DIR}/${file}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${file}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT development)
endfunction()

drover_library(drover drover)
foreach(target drover_objects drover drover_static)
  target_link_libraries(${target} PRIVATE PkgConfig::EVENT Threads::Threads)
endforeach()

if(NOT DROVER_INSTALL)
  return()
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/drover TYPE INCLUDE COMPONENT development)
configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/DroverConfig.cmake.in DroverConfig.cmake
                              INSTALL_DESTINATION ${DROVER_CMAKE_DIR})
write_basic_package_version_file(DroverConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/DroverConfig.cmake
              ${PROJECT_BINARY_DIR}/DroverConfigVersion.cmake
        DESTINATION ${DROVER_CMAKE_DIR} COMPONENT development)
