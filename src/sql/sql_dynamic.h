/*
 * sql_dynamic.h - PL/pgSQL's EXECUTE. The strings of its body are scanned as SQL, which is enough
 * as long as nothing but quoted values is put between them. A quoted identifier may be any name.
 * Any other text may be any statement.
 */
#pragma once

#include "sql/sql_findings.h"

/* For each token of a body, and of the strings in it, before the depth changes. */
void sql_dynamic_feed(struct sql_classifier *classifier, const struct sql_term *term);
