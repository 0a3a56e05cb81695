if(NOT DROVER_BUILD_DAEMON)
  return()
endif()

drover_unit_test(command drover_console)
