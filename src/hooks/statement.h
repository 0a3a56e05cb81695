/* statement.h - one Query or Parse before the statement hook, and what takes its place if refused.
 */
#pragma once

#include "hooks/hooks.h"
#include "sql/sql_split.h"

struct drover_statement {
    uint8_t type;
    const char *name; /* of a Parse */
    struct span
        text; /* all that is here of it; if the message is well formed, a terminator follows */
    bool is_well_formed;
    struct sql_split split;
    bool is_at_command;
    struct hook_refusal refusal;
    size_t allowed_size; /* of the text before the refused command */
};

/* The statement points into the message, which need not be whole. */
void statement_open(drover_statement *statement, const struct message *request,
                    const struct sql_scan_options *options);

/* Appends the message that the server is to get in place of a refused one. */
void statement_write_stand_in(const drover_statement *statement, bool takes_sql,
                              struct buffer *out);
