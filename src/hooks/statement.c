#include "hooks/statement.h"

void statement_open(drover_statement *statement, const struct message *request,
                    const struct sql_scan_options *options)
{
    struct reader reader = reader_over(request->body);
    statement->type = request->type;
    statement->name = request->type == 'P' ? read_text(&reader) : "";
    struct span rest = reader.overran ? span_of_text("") : reader.rest;
    statement->text = span_of(rest.data, strnlen((const char *)rest.data, rest.size));
    /* What follows the text of a Parse is left for the server to judge. */
    statement->is_well_formed = request->type == 'P' ? statement->text.size < rest.size
                                                     : statement->text.size + 1 == rest.size;
    statement->is_at_command = false;
    statement->refusal.sqlstate[0] = '\0';
    sql_split_init(&statement->split, statement->text, options);
}

void statement_write_stand_in(const drover_statement *statement, bool takes_sql, struct buffer *out)
{
    size_t mark = message_begin(out, statement->type);
    if (statement->type == 'P')
        write_text(out, statement->name);
    else
        buffer_append(out, statement->text.data, statement->allowed_size);
    refusal_write_command(out, &statement->refusal, takes_sql);
    if (statement->type == 'P')
        write_u16(out, 0); /* no types of parameters */
    message_end(out, mark);
}

/* For the application */

const char *drover_statement_text(const drover_statement *statement)
{
    return (const char *)statement->text.data;
}

const char *drover_statement_next_command(drover_statement *statement)
{
    statement->is_at_command =
        !refusal_is_made(&statement->refusal) && sql_split_next(&statement->split);
    if (statement->split.lexer.lost) {
        statement->is_at_command = false;
        drover_statement_refuse(statement, "54000", "the tag of a dollar quote is too long");
    }
    return statement->is_at_command ? statement->split.kind : NULL;
}

const char *drover_statement_command_text(const drover_statement *statement, size_t *size)
{
    struct span text = statement->is_at_command ? statement->split.command : statement->text;
    *size = text.size;
    return (const char *)text.data;
}

void drover_statement_refuse(drover_statement *statement, const char *sqlstate, const char *format,
                             ...)
{
    if (refusal_is_made(&statement->refusal))
        return;
    statement->allowed_size = statement->is_at_command
                                  ? (size_t)(statement->split.command.data - statement->text.data)
                                  : 0;
    va_list args;
    va_start(args, format);
    refusal_make(&statement->refusal, sqlstate, format, args);
    va_end(args);
}
