/*
 * sql_calls.h - the arguments of set_config, currval and the functions of advisory locks.
 * An argument is understood if it is one literal or parameter, amid parentheses and casts that
 * cannot change it.
 */
#pragma once

#include "sql/sql_findings.h"

/* After the opening parenthesis. `traits` are the function's. */
void sql_call_begin(struct sql_classifier *classifier, uint32_t traits);

/* Before the depth changes. */
void sql_call_feed(struct sql_classifier *classifier, const struct sql_term *term);

/* The statement ends within calls, as a piece from which code builds one may. */
void sql_calls_abandon(struct sql_classifier *classifier);
