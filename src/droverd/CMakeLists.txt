add_executable(droverd main.c)
target_link_libraries(droverd PRIVATE drover_proxy_objects)
set_target_properties(droverd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A child that wakes for one client finds its caches cold, so the code that every connection runs is
# put into as few pages as it fills. `bench/connection --record` writes the list. A name that is
# missing or outdated costs only a little speed.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS hot_functions.txt)
file(STRINGS hot_functions.txt hot_functions)
list(TRANSFORM hot_functions REPLACE "(.+)" "*(.text.\\1 .text.\\1.*)")
list(JOIN hot_functions "\n" hot_sections)
set(hot_script ${CMAKE_CURRENT_BINARY_DIR}/hot_functions.ld)
file(CONFIGURE OUTPUT ${hot_script}
     CONTENT "SECTIONS { .text.hot : {\n@hot_sections@\n} } INSERT BEFORE .text;\n")
include(CheckLinkerFlag)
check_linker_flag(C LINKER:-T,${hot_script} DROVER_LINKER_INSERTS_SECTIONS)
if(DROVER_LINKER_INSERTS_SECTIONS)
  target_link_options(droverd PRIVATE LINKER:-T,${hot_script})
  set_property(TARGET droverd APPEND PROPERTY LINK_DEPENDS ${hot_script})
endif()
