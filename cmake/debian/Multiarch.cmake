# cpack runs this on the staged files. A build has one directory for libraries, and that is plain
# lib unless its prefix is /usr. Debian's packages must use lib/TRIPLET whatever the prefix.
if(NOT CPACK_DROVER_LIBDIR STREQUAL "lib" OR NOT CPACK_DROVER_TRIPLET)
  return()
endif()

function(replace_in pattern old new)
  file(GLOB files ${pattern})
  foreach(file IN LISTS files)
    file(READ ${file} text)
    string(REPLACE "${old}" "${new}" text "${text}")
    file(WRITE ${file} "${text}")
  endforeach()
endfunction()

foreach(component libraries development)
  set(usr ${CPACK_TEMPORARY_DIRECTORY}/${component}/usr)
  set(libdir ${usr}/lib/${CPACK_DROVER_TRIPLET})
  file(RENAME ${usr}/lib ${usr}/staged)
  file(MAKE_DIRECTORY ${usr}/lib)
  file(CHMOD ${usr}/lib PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
  file(RENAME ${usr}/staged ${libdir})

  # These files find the prefix from their own place, which is now one level deeper.
  replace_in(${libdir}/pkgconfig/*.pc "\${pcfiledir}" "\${pcfiledir}/..")
  replace_in(${libdir}/pkgconfig/*.pc "\${prefix}/lib" "\${prefix}/lib/${CPACK_DROVER_TRIPLET}")
  replace_in(${libdir}/cmake/Drover/*-targets.cmake
             "\"\${CMAKE_CURRENT_LIST_FILE}\" PATH" "\"\${CMAKE_CURRENT_LIST_DIR}\" PATH")
  replace_in(${libdir}/cmake/Drover/*-targets-*.cmake
             "\${_IMPORT_PREFIX}/lib" "\${_IMPORT_PREFIX}/lib/${CPACK_DROVER_TRIPLET}")
endforeach()
