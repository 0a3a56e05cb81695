add_library(drover_sql STATIC
  sql_classifier.c
  sql_encoding.c
  sql_lexer.c
  sql_result.c
  sql_scan.c
  sql_words.c
)
