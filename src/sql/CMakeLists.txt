add_library(drover_sql STATIC
  sql_call.c
  sql_classifier.c
  sql_command.c
  sql_encoding.c
  sql_findings.c
  sql_lexer.c
  sql_scan.c
  sql_words.c
)
