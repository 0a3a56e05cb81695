add_library(drover_sql STATIC
  name_set.c
  sql_access.c
  sql_calls.c
  sql_classifier.c
  sql_commands.c
  sql_dynamic.c
  sql_encoding.c
  sql_findings.c
  sql_lexer.c
  sql_result.c
  sql_scan.c
  sql_split.c
  sql_words.c
)
