/*
 * sql_commands.h - the words after SET, RESET, DISCARD, SHOW, PREPARE, EXECUTE, DEALLOCATE and
 * LOAD. Few of them are reserved (`SET session.role = 1`, `PREPARE transaction AS`), so they are
 * collected first and understood at the end.
 */
#pragma once

#include "sql/sql_findings.h"

/* Does nothing for any other verb. */
void sql_command_begin(struct sql_classifier *classifier, enum sql_keyword verb);
void sql_command_feed(struct sql_classifier *classifier, const struct sql_term *term);
void sql_command_end(struct sql_classifier *classifier);
