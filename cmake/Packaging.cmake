# Installs the daemon, and tells cpack how to make the Debian packages.

# Debian wants the best compression, and no time stamp.
function(compress source destination)
  execute_process(COMMAND gzip -9n INPUT_FILE ${source} OUTPUT_FILE ${destination}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(man_page ${PROJECT_BINARY_DIR}/droverd.1.gz)
compress(${PROJECT_SOURCE_DIR}/docs/droverd.1 ${man_page})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS docs/droverd.1)

install(TARGETS droverd COMPONENT daemon)
install(FILES ${man_page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT daemon)
install(DIRECTORY conf/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/droverd/examples COMPONENT daemon)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/droverd COMPONENT daemon
        PATTERN droverd.1 EXCLUDE)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# Only the packages ask for these, so `cmake --install` writes nothing outside its prefix.
install(FILES conf/drover.conf conf/pool_hba.conf DESTINATION /etc/drover
        COMPONENT system EXCLUDE_FROM_ALL)
install(FILES conf/droverd.tmpfiles DESTINATION lib/tmpfiles.d RENAME droverd.conf
        COMPONENT system EXCLUDE_FROM_ALL)
install(FILES conf/droverd.service conf/droverd.socket DESTINATION lib/systemd/system
        COMPONENT system EXCLUDE_FROM_ALL)

install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/libdrover-dev
        COMPONENT development EXCLUDE_FROM_ALL PATTERN CMakeLists.txt EXCLUDE)

# The field needs an address, and the project has none. Whoever publishes packages gives their own.
set(DROVER_MAINTAINER "The Drover project <packages@drover.invalid>"
    CACHE STRING "The maintainer of the Debian packages")
string(TIMESTAMP package_date "%a, %d %b %Y %H:%M:%S +0000" UTC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT ${DROVER_MAINTAINER})
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/debian/Multiarch.cmake)
set(CPACK_DROVER_LIBDIR ${CMAKE_INSTALL_LIBDIR})
set(CPACK_DROVER_TRIPLET ${CMAKE_LIBRARY_ARCHITECTURE})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_COMPONENTS_ALL daemon system libraries development)
set(CPACK_COMPONENT_DAEMON_GROUP service)
set(CPACK_COMPONENT_SYSTEM_GROUP service)

# debian_package(PART NAME SECTION COMPONENT DESCRIPTION)
macro(debian_package part name section component description)
  set(CPACK_DEBIAN_${part}_PACKAGE_NAME ${name})
  set(CPACK_DEBIAN_${part}_PACKAGE_SECTION ${section})
  set(CPACK_DEBIAN_${part}_DESCRIPTION "${description}")
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/${name} RENAME copyright
          COMPONENT ${component} EXCLUDE_FROM_ALL)
  set(package ${name})
  set(changelog ${PROJECT_BINARY_DIR}/debian/${name}/changelog)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/debian/changelog.in ${changelog} @ONLY)
  compress(${changelog} ${changelog}.gz)
  install(FILES ${changelog}.gz CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/${name}
          COMPONENT ${component} EXCLUDE_FROM_ALL)
endmacro()

debian_package(SERVICE droverd database system
               "This package holds droverd, a session and transaction pooler for PostgreSQL.")
set(CPACK_DEBIAN_SERVICE_PACKAGE_DEPENDS adduser)
foreach(file conffiles postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_SERVICE_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/debian/${file})
endforeach()

debian_package(LIBRARIES libdrover${DROVER_SOVERSION} libs libraries
               "This package holds libdrover, libdrover-pq and libdrover-proxy.")
set(CPACK_DEBIAN_LIBRARIES_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/debian/triggers)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

debian_package(DEVELOPMENT libdrover-dev libdevel development
               "This package holds the headers, static libraries, build files and examples.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "libdrover${DROVER_SOVERSION} (= ${PROJECT_VERSION}), libevent-dev, libpq-dev, \
libidn-dev, libjansson-dev, libssl-dev, liburing-dev, libxxhash-dev")

include(CPack)
