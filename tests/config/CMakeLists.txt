if(NOT DROVER_BUILD_DAEMON)
  return()
endif()

add_library(settings_scratch STATIC settings_scratch.c)
target_link_libraries(settings_scratch PUBLIC drover_config PkgConfig::CMOCKA)

drover_unit_test(settings settings_scratch)
drover_unit_test(sections settings_scratch)
drover_unit_test(pgbouncer settings_scratch)
drover_unit_test(config settings_scratch)
drover_unit_test(cpu_quota settings_scratch)
drover_unit_test(log settings_scratch)
drover_unit_test(log_output settings_scratch)
# The test has a syslog socket of its own, and leaves this machine's log alone.
target_link_options(test_log_output PRIVATE LINKER:--wrap=connect,--wrap=write)

add_dependencies(test_settings settings_manual)
foreach(pair "markdown;docs/settings.md" "sample;conf/drover.conf")
  list(GET pair 0 form)
  list(GET pair 1 file)
  # If this fails, build the target settings-docs.
  add_test(NAME settings_${form}_is_current
           COMMAND sh -c "\"$0\" ${form} | diff -u \"$1\" -" $<TARGET_FILE:settings_manual>
                   ${PROJECT_SOURCE_DIR}/${file})
endforeach()
