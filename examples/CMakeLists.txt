add_executable(echo echo.c)
target_link_libraries(echo PRIVATE Drover::drover)

add_executable(evented_echo evented_echo.c)
target_link_libraries(evented_echo PRIVATE Drover::drover PkgConfig::EVENT)

if(TARGET Drover::pq)
  add_executable(pq_server pq_server.c)
  target_link_libraries(pq_server PRIVATE Drover::pq)

  add_executable(search search.c)
  target_link_libraries(search PRIVATE Drover::pq)
endif()

if(TARGET Drover::proxy)
  add_executable(guard guard.c)
  target_link_libraries(guard PRIVATE Drover::proxy)
endif()
