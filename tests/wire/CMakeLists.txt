if(NOT TARGET drover_wire)
  return()
endif()

drover_unit_test(scram drover_wire)
drover_unit_test(fields drover_wire)
