#include "backend/inspection.h"

#include <stdio.h>
#include <stdlib.h>

enum { COLUMN_SIZE = 64 };

static const char *read_column(struct reader *row, char text[COLUMN_SIZE])
{
    struct span value = read_value(row);
    (void)snprintf(text, COLUMN_SIZE, "%.*s", (int)value.size,
                   value.data ? (const char *)value.data : "");
    return text;
}

static void take_role(struct inspection *inspection, struct reader *row)
{
    char text[COLUMN_SIZE];
    inspection->role = *read_column(row, text) == 't' ? NODE_ROLE_STANDBY : NODE_ROLE_PRIMARY;
}

static void take_position(struct inspection *inspection, struct reader *row)
{
    char text[COLUMN_SIZE];
    if (*read_column(row, text))
        inspection->position = strtoll(text, NULL, 10);
    /* A WAL file's name begins with the timeline. pg_control has it only after a checkpoint. */
    read_column(row, text);
    text[8] = '\0';
    inspection->timeline = (uint32_t)strtoul(text, NULL, 16);
}

static const struct {
    const char *sql;
    void (*take_row)(struct inspection *inspection, struct reader *row);
} questions[] = {
    { "SELECT pg_catalog.pg_is_in_recovery()", take_role },
    { "SELECT pg_catalog.pg_wal_lsn_diff(CASE WHEN standby THEN pg_catalog.pg_last_wal_replay_lsn()"
      " ELSE pg_catalog.pg_current_wal_lsn() END, '0/0'),"
      " CASE WHEN NOT standby THEN pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()) END"
      " FROM pg_catalog.pg_is_in_recovery() AS standby",
      take_position },
};

void inspection_begin(struct inspection *inspection, struct buffer *out)
{
    *inspection = (struct inspection){ .position = -1 };
    for (size_t i = 0; i < ARRAY_LENGTH(questions); i++)
        write_query(out, questions[i].sql);
}

bool inspection_take_reply(struct inspection *inspection, const struct message *reply)
{
    struct reader row = reader_over(span_after(reply->body, reply->body.size < 2 ? 0 : 2));
    if (reply->type == 'D')
        questions[inspection->answered].take_row(inspection, &row);
    if (reply->type == 'E' && !inspection->error[0])
        (void)snprintf(inspection->error, sizeof inspection->error, "%s",
                       error_field(reply->body, 'M'));
    return reply->type == 'Z' && ++inspection->answered == ARRAY_LENGTH(questions);
}
