add_library(drover_config STATIC
  config.c
  hba.c
  hba_index.c
  ident.c
  passwd.c
  pgbouncer.c
  pgbouncer_table.c
  read_rules.c
  routes.c
  secret.c
  sections.c
  settings.c
  settings_check.c
  settings_pgpool.c
  settings_store.c
  settings_syntax.c
  settings_table.c
  settings_value.c
  tls_context.c
  tls_pem.c
  userlist.c
)
target_compile_definitions(drover_config PRIVATE HASH_NONFATAL_OOM=1) # uthash would exit
target_link_libraries(drover_config PUBLIC drover_parse drover_wire OpenSSL::SSL)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# `cmake --build build --target settings-docs` rewrites the two files that follow from the table.
add_executable(settings_manual EXCLUDE_FROM_ALL settings_manual.c)
target_link_libraries(settings_manual PRIVATE drover_config)
add_custom_target(settings-docs
  COMMAND settings_manual markdown > ${PROJECT_SOURCE_DIR}/docs/settings.md
  COMMAND settings_manual sample > ${PROJECT_SOURCE_DIR}/conf/drover.conf
)
