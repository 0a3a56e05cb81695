#include "relay/begin_retry.h"

#include <strings.h>

/* Words and commas, as in an isolation level, cannot make a second statement. */
static bool is_lone_begin(const char *sql)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ, ";
    if (strncasecmp(sql, "begin", strlen("begin")) != 0 &&
        strncasecmp(sql, "start", strlen("start")) != 0)
        return false;
    const char *rest = sql + strspn(sql, plain);
    return rest[strspn(rest, "; \r\n")] == '\0';
}

/* In the extended protocol only the unnamed statement and portal will do: they leave no trace. */
static bool is_part_of_begin(const struct message *request)
{
    struct reader reader = reader_over(request->body);
    if (request->type == 'Q')
        return is_lone_begin(read_text(&reader));
    if (request->type == 'S')
        return true;
    if (request->type == 'D')
        read_u8(&reader);
    if (read_text(&reader)[0])
        return false;
    if (request->type == 'P')
        return is_lone_begin(read_text(&reader));
    return request->type == 'B' ? !read_text(&reader)[0]
                                : request->type == 'D' || request->type == 'E';
}

void begin_retry_keep(struct begin_retry *retry, const struct message *request)
{
    struct span bytes = message_bytes(request);
    /* Anything else would run a statement that was parsed before this lease. */
    bool is_in_order = retry->size || request->type == 'Q' || request->type == 'P';
    retry->is_possible = is_in_order && message_is_whole(request) &&
                         bytes.size <= sizeof retry->messages - retry->size &&
                         is_part_of_begin(request);
    if (!retry->is_possible)
        return;
    memcpy(retry->messages + retry->size, bytes.data, bytes.size);
    retry->size += (uint8_t)bytes.size;
    retry->is_complete = request->type == 'Q' || request->type == 'S';
}
