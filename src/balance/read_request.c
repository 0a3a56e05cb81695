#include "balance/read_request.h"

#include "config/read_rules.h"
#include "relay/lease.h"
#include "session/prepared.h"
#include "wire/pairs.h"

struct examination {
    const struct client *client;
    struct read_request *request;
    struct sql_scan_options options;
    bool has_parsed, has_bound_old; /* the unnamed statement */
    bool has_executed;
};

/* The main scanner knows of effects that are not plain from the kind of statement. */
static uint32_t add_scan(const struct sql_result *scan, struct name_set *names)
{
    if (names)
        name_set_merge(names, &scan->names, 0);
    return scan->flags & (SQL_EFFECTS | SQL_WRITES) & ~(uint32_t)SQL_SETTINGS ? ACCESS_NEEDS_PRIMARY
                                                                              : 0;
}

static void add_access(struct examination *exam, uint32_t access, const struct sql_result *scan,
                       const char *text)
{
    struct read_request *request = exam->request;
    request->access = sql_access_join(request->access, access | add_scan(scan, &request->names));
    /* A standby's backends are not opened with a client's startup settings. */
    if (scan->flags & SQL_SETTINGS || (scan->may_reset && exam->client->session.has_own_defaults) ||
        read_rules_keep_on_primary(exam->client->process->settings->read_rules, text))
        request->access |= ACCESS_NEEDS_PRIMARY;
}

static bool take_text(struct examination *exam, const char *text)
{
    uint32_t access = sql_access_of_text(span_of_text(text), &exam->options, NULL);
    if (access & ACCESS_NEEDS_PRIMARY)
        return false;
    struct sql_result scan = sql_scan_text(span_of_text(text), &exam->options);
    add_access(exam, access, &scan, text);
    sql_result_free(&scan);
    return true;
}

static uint32_t access_of(struct statement *statement, const struct sql_scan_options *options)
{
    if (!statement->size)
        return ACCESS_NEEDS_PRIMARY;
    if (!statement->access)
        statement->access =
            sql_access_of_text(span_of_text((const char *)statement->body), options, NULL);
    return statement->access;
}

/*
 * The server builds some settings into a statement when it is prepared. A client that keeps its
 * backend keeps that very copy, and a standby could only make one under the settings of today.
 */
static bool would_be_the_same(const struct client *client, const struct prepared *prepared)
{
    const struct session *session = &client->session;
    return client->pool->settings.policy.releases_after_transaction ||
           prepared->key == server_statement_key(prepared->statement->hash, session->settings,
                                                 session->parameters);
}

static bool take_use(struct examination *exam, const char *name)
{
    const struct client *client = exam->client;
    if (!name[0] && exam->has_parsed)
        return true;
    const struct prepared *prepared = name[0] ? prepared_find(&client->session, name) : NULL;
    struct statement *statement = prepared ? prepared->statement : NULL;
    /* The interceptor may have taken the last Parse. */
    if (!name[0] && !client->intercepted)
        statement = client->session.unnamed;
    exam->has_bound_old |= !name[0];
    if (!statement || (prepared && !would_be_the_same(client, prepared)))
        return false;
    add_access(exam, access_of(statement, &exam->options), &statement->scan,
               statement->size ? (const char *)statement->body : "");
    return true;
}

static void take_values(struct examination *exam, struct reader bind)
{
    uint32_t *access = &exam->request->access;
    read_bytes(&bind, (size_t)read_u16(&bind) * 2);
    for (uint16_t count = read_u16(&bind); count > 0 && !bind.overran; count--) {
        struct span value = read_value(&bind);
        /* As a value of a type of time, this is when the transaction began. */
        if (value.size == strlen("now") && strncasecmp((const char *)value.data, "now", 3) == 0)
            *access |= ACCESS_TIME;
        /* For set_config, NULL is a reset. */
        if (!value.data && *access & ACCESS_SETS && exam->client->session.has_own_defaults)
            *access |= ACCESS_NEEDS_PRIMARY;
    }
}

static bool take_message(struct examination *exam, const struct message *message)
{
    struct read_request *request = exam->request;
    struct reader body = reader_over(message->body);
    uint8_t kind = message->type == 'D' ? read_u8(&body) : 0;
    if (message->type == 'H' || message->type == 'S')
        return !message->size;
    const char *name = read_text(&body);
    if (body.overran)
        return false;

    switch (message->type) {
    case 'Q':
        exam->has_executed = true;
        return reader_finished(&body) && take_text(exam, name);
    case 'P': {
        /* A second run must find the statements that the first one found. */
        const char *text = read_text(&body);
        exam->has_parsed = true;
        return !name[0] && !exam->has_bound_old && !body.overran && take_text(exam, text);
    }
    case 'B': {
        request->leaves_portal |= name[0] != '\0';
        const char *statement = read_text(&body);

        bool is_known = !body.overran && take_use(exam, statement);
        take_values(exam, body);
        return is_known;
    }
    case 'D':
        request->leaves_portal |= kind == 'P' && name[0];
        return kind == 'P' || (kind == 'S' && take_use(exam, name));
    case 'E':
        request->leaves_portal |= name[0] || read_u32(&body);
        exam->has_executed = true;
        return true;
    default:
        return false;
    }
}

bool read_request_examine(const struct client *client, struct span unread,
                          struct read_request *request)
{
    struct examination exam = { .client = client,
                                .request = request,
                                .options = scan_options_of(client->session.parameters) };
    struct span rest = unread;
    struct message message;
    bool has_bound = false;
    *request = (struct read_request){ 0 };
    do {
        if (message_peek_whole(rest, MESSAGE_HEAD_LIMIT, &message) != FRAMING_OK ||
            (message.type == 'Q' && rest.size < unread.size) || !take_message(&exam, &message))
            return false;
        has_bound |= message.type == 'B';
        /* Such a portal is from an earlier request. */
        request->leaves_portal |=
            !has_bound &&
            (message.type == 'E' || (message.type == 'D' && message.body.data[0] == 'P'));
        rest = span_after(rest, message_bytes(&message).size);
    } while (message.type != 'S' && message.type != 'Q');
    request->size = unread.size - rest.size;
    return exam.has_executed && request->size <= MESSAGE_HEAD_LIMIT &&
           (request->access & (ACCESS_READS | ACCESS_NEEDS_PRIMARY)) == ACCESS_READS;
}

static struct statement *statement_of_bind(const struct client *client, const struct message *bind)
{
    struct reader body = reader_over(bind->body);
    read_text(&body);
    const char *name = read_text(&body);
    const struct tracker *tracker = &client->lease->tracker;
    if (!name[0])
        return tracker->preparing.group_unnamed ? tracker->preparing.group_unnamed
                                                : client->session.unnamed;
    const struct prepared *prepared = prepared_find(&client->session, name);
    return prepared ? prepared->statement : NULL;
}

uint32_t read_request_examine_sent(const struct client *client, const struct message *message,
                                   const struct sql_access_listener *listener,
                                   struct name_set *names)
{
    const struct sql_scan_options *options = &client->backend->scan_options;
    if (message->type == 'B') {
        struct statement *statement = statement_of_bind(client, message);
        uint32_t access = statement ? access_of(statement, options) : ACCESS_NEEDS_PRIMARY;
        if (access & ACCESS_NEEDS_PRIMARY)
            return access;
        if (access & ACCESS_SETS && listener)
            sql_access_of_text(span_of_text((const char *)statement->body), options, listener);
        return access | add_scan(&statement->scan, names);
    }
    if (message->type != 'Q' || !message_is_whole(message))
        return ACCESS_NEEDS_PRIMARY;
    uint32_t access = sql_access_of_text(message->body, options, listener);
    if (access & ACCESS_NEEDS_PRIMARY || !names)
        return access;
    struct sql_result scan = sql_scan_text(message->body, options);
    access |= add_scan(&scan, names);
    sql_result_free(&scan);
    return access;
}

bool read_names_need_primary(const struct catalog *catalog, const struct name_set *names,
                             bool in_block)
{
    return suspects_reached_by(suspects_of(catalog->suspects), names, 0).flags &
           (SQL_EFFECTS | SQL_WRITES | SQL_NEEDS_PRIMARY | (in_block ? SQL_TRANSACTION_TIME : 0));
}
