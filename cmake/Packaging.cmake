# Installs the daemon, and tells cpack how to make the Debian packages.
set(man_page ${PROJECT_BINARY_DIR}/droverd.1.gz)
file(ARCHIVE_CREATE OUTPUT ${man_page} PATHS ${PROJECT_SOURCE_DIR}/docs/droverd.1
     FORMAT raw COMPRESSION GZip)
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

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Drover project")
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
endmacro()

debian_package(SERVICE droverd database system
               "This package holds droverd, a session and transaction pooler for PostgreSQL.")
set(CPACK_DEBIAN_SERVICE_PACKAGE_DEPENDS adduser)
foreach(file conffiles postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_SERVICE_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/debian/${file})
endforeach()

debian_package(LIBRARIES libdrover${DROVER_SOVERSION} libs libraries
               "This package holds the shared libraries libdrover and libdrover-pq.")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

debian_package(DEVELOPMENT libdrover-dev libdevel development
               "This package holds the headers, static libraries and build system files.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "libdrover${DROVER_SOVERSION} (= ${PROJECT_VERSION}), libevent-dev, libpq-dev")

include(CPack)
