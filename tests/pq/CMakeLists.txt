set(with_postgres ${PROJECT_SOURCE_DIR}/scripts/with-postgres)

add_executable(test_pq test_pq.c fixture.c column.c group.c group_stop.c in_server.c own.c
               pool.c setup.c)
target_link_libraries(test_pq PRIVATE pool_test_support drover_pq_static PkgConfig::EVENT)
add_test(NAME pq COMMAND ${with_postgres} $<TARGET_FILE:test_pq>)

add_executable(test_large_records test_large_records.c fixture.c)
target_link_libraries(test_large_records PRIVATE pool_test_support drover_pq_static)
add_test(NAME pq_large_records
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/behind-tls-relay $<TARGET_FILE:test_large_records>)

# These need this build's files, so they run from here and not with the daemon's tests.
set(pytest /usr/bin/python3 -m pytest -q -p no:cacheprovider)
add_test(NAME pq_install COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/install.py)
set_tests_properties(pq_install PROPERTIES ENVIRONMENT
                     "BUILD=${PROJECT_BINARY_DIR};CC=${CMAKE_C_COMPILER};SANITIZE=${DROVER_SANITIZE}")
if(DROVER_BUILD_EXAMPLES)
  add_test(NAME pq_examples COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/examples.py)
  set_tests_properties(pq_examples PROPERTIES ENVIRONMENT
                       "PQ_SERVER=$<TARGET_FILE:pq_server>;SEARCH=$<TARGET_FILE:search>")
endif()
