# Joins the page, its style and its script, and writes them as the bytes of a C array. This is done
# when configuring, so that linters find the file without a build.
foreach(part html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${CMAKE_CURRENT_LIST_DIR}/page.${part})
  file(READ ${CMAKE_CURRENT_LIST_DIR}/page.${part} page_${part})
endforeach()
string(CONFIGURE "${page_html}" page @ONLY)
string(HEX "${page}" page)
string(REGEX REPLACE ".." "0x\\0," page "${page}")
file(CONFIGURE OUTPUT dashboard.inc CONTENT "@page@\n" @ONLY)
