if(NOT TARGET drover_sql)
  return()
endif()

drover_unit_test(sql_scan drover_sql drover_base)
drover_unit_test(sql_split drover_sql drover_base)
