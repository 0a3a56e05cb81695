/*
 * sql_classifier.h - from tokens to flags, facts and names. Each token is judged by its statement's
 * verb and by the token before it.
 */
#pragma once

#include "sql/sql_findings.h"

void sql_classifier_init(struct sql_classifier *classifier, struct sql_findings *findings,
                         unsigned level);
void sql_classify(struct sql_classifier *classifier, const struct sql_token *token, uint32_t hash);

/* Ends the last statement. The classifier is then ready for another text. */
void sql_classifier_finish(struct sql_classifier *classifier);
