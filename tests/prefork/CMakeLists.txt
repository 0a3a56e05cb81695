drover_unit_test(prefork_policy drover_static)
drover_unit_test(fd_passing)

add_executable(test_prefork_allocation test_prefork_allocation.c scratch.c)
target_link_libraries(test_prefork_allocation PRIVATE pool_test_support)
add_test(NAME prefork_allocation COMMAND test_prefork_allocation)

# The server under test is a program of its own, since an upgrade runs it again.
add_executable(prefork_subject subject.c subject_clients.c)
target_link_libraries(prefork_subject PRIVATE drover PkgConfig::EVENT)

add_executable(test_prefork harness.c observe.c clients.c scratch.c
               serving.c faults.c life_cycle.c upgrade.c lobby.c startup.c limits.c listeners.c
               signals.c)
target_link_libraries(test_prefork PRIVATE drover PkgConfig::CHECK Threads::Threads)
target_compile_definitions(test_prefork PRIVATE SUBJECT_PROGRAM="$<TARGET_FILE:prefork_subject>")
add_dependencies(test_prefork prefork_subject)
foreach(suite serving faults life_cycle upgrade lobby startup limits listeners signals)
  add_test(NAME prefork_${suite} COMMAND test_prefork)
  set_tests_properties(prefork_${suite} PROPERTIES ENVIRONMENT CK_RUN_SUITE=${suite})
endforeach()
