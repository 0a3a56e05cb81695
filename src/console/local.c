#include "console/local.h"

#include "base/clock.h"
#include "console/local_state.h"
#include "session/prepared.h"

#include <stdio.h>

enum { MAX_LOCAL_STATEMENTS = 256, MAX_LOCAL_PORTALS = 16 };

#define COMMAND_POLL_US (5 * US_PER_MS)
/* A view of a large daemon takes milliseconds, and any user may ask for one without end. */
enum { REST_PER_WORK = 9 };

/* A message that is ours, as far as it has been read. */
struct local_request {
    struct client *client;
    const struct message *message;
    struct reader reader;
    const char *name;            /* of what it makes: a statement or a portal */
    struct local_list *list;     /* where it looks for what it names; NULL if there is none yet */
    const char *target;          /* that name */
    struct local_object *object; /* and what was found */
    const char *text;
    struct local_command command;
};

static void conclude(struct client *client)
{
    local_of(client)->group_open = false;
    request_conclude(client, local_of(client)->in_transaction ? 'T' : 'I');
}

static enum step fail(const struct local_request *request, const char *sqlstate, const char *text)
{
    struct local *local = local_of(request->client);
    uint8_t type = request->message->type;
    (void)snprintf(local->refusal_text, sizeof local->refusal_text, "%s", text);
    local->refusal = (struct refusal){ .sqlstate = sqlstate, .text = local->refusal_text };
    request_refuse(request->client, type, &local->refusal);
    if (type == 'Q' || type == 'F')
        conclude(request->client);
    return STEP_TAKEN;
}

static enum step fail_malformed(const struct local_request *request)
{
    return fail(request, "08P01", "invalid message format");
}

static enum step fail_missing(const struct local_request *request)
{
    return request->list == &local_of(request->client)->statements
               ? fail(request, "26000", "there is no prepared statement of that name")
               : fail(request, "34000", "there is no portal of that name");
}

/* Running a portal */

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct client *client = context;
    local_of(client)->resting = false;
    stream_resume(&client->stream);
}

static void write_notice(struct client *client, const struct answer *answer)
{
    struct buffer *out = client_output(client);
    size_t mark = message_begin(out, 'N');
    write_text(out, "SNOTICE");
    write_text(out, "VNOTICE");
    write_text(out, "C00000");
    buffer_append_byte(out, 'M');
    write_text(out, answer->message);
    if (answer->detail) {
        buffer_append_byte(out, 'D');
        write_text(out, answer->detail);
    }
    buffer_append_byte(out, 0);
    message_end(out, mark);
}

/* True once the portal has its answer. Clients take turns, and all together get half of the time.
 */
static bool obtain_answer(struct client *client, struct local_object *portal)
{
    struct local_commands *commands = commands_of(client);
    struct local *local = local_of(client);
    if (portal->stage == PORTAL_ANSWERED || local->resting ||
        !share_admit(&commands->share, &local->chore))
        return portal->stage == PORTAL_ANSWERED;
    portal->stage = PORTAL_RUNNING;
    int64_t began = clock_now_us();
    bool done =
        commands->responder->run(commands->context, client, &portal->command, &portal->answer);
    int64_t took = clock_now_us() - began, rest = !is_console(client) ? took * REST_PER_WORK : 0;
    share_rest(&commands->share, took);
    local_queue_again(client);
    local->resting = loop_set_timer(&client->process->loop, &local->timer,
                                    done ? rest : COMMAND_POLL_US, on_timer, client);
    /* A client that has left, however properly, has given up what it was waiting for. */
    local->cancelled |= !done && client->stream.at_end;
    if (!done && local->resting)
        return false;
    if (!done) {
        local_discharge(client, portal);
        answer_fail(&portal->answer, "53200", "out of memory");
    }
    portal->stage = PORTAL_ANSWERED;
    local_charge(client, portal);
    if (!portal->answer.sqlstate && portal->answer.message[0])
        write_notice(client, &portal->answer);
    if (!portal->answer.sqlstate && portal->command.columns && local->describes)
        write_description(client_output(client), portal->command.columns, portal->command.argument,
                          0);
    return true;
}

/* True once the limit is reached, or the rows are out. */
static bool send_rows(struct client *client, struct local_object *portal, uint32_t limit)
{
    struct local *local = local_of(client);
    while (buffer_size(&portal->answer.values) && (!limit || local->rows_sent < limit)) {
        if (stream_is_congested(&client->stream))
            return false;
        answer_send_row(&portal->answer, client_output(client), portal->command.columns,
                        portal->binary);
        local->rows_sent++;
    }
    return true;
}

static void begin_run(struct client *client, struct local_object *portal, bool describes)
{
    struct local *local = local_of(client);
    local->current = portal;
    local->describes = describes;
    local->rows_sent = 0;
    local->cancelled = false;
    local->activity_before = shared_get(client->record->activity);
    client_set_activity(client, CLIENT_ACTIVE, client->progress_at);
}

static enum step continue_run(const struct local_request *request, uint32_t limit)
{
    struct client *client = request->client;
    struct local *local = local_of(client);
    struct local_object *portal = local->current;
    struct answer *answer = &portal->answer;
    if (local->cancelled) {
        local_discharge(client, portal);
        answer_fail(answer, "57014", "canceling statement due to user request");
    }
    if (!obtain_answer(client, portal) || !send_rows(client, portal, limit))
        return STEP_LATER;
    local->current = NULL;
    client_note_rest(client, local->activity_before, clock_now_us());
    if (answer->sqlstate)
        return fail(request, answer->sqlstate, answer->message);
    if (buffer_size(&answer->values)) {
        write_empty_message(client_output(client), 's');
        return STEP_TAKEN;
    }
    local_discharge(client, portal);
    if (answer->tag)
        write_message(client_output(client), 'C', span_of(answer->tag, strlen(answer->tag) + 1));
    else
        write_empty_message(client_output(client), 'I');
    if (request->message->type == 'Q')
        conclude(client);
    return STEP_TAKEN;
}

static void on_cancel(struct client *client)
{
    if (!local_of(client)->current)
        return;
    local_of(client)->cancelled = true;
    stream_resume(&client->stream);
}

/* The messages */

static enum step on_query(const struct local_request *request)
{
    struct client *client = request->client;
    struct local *local = local_of(client);
    if (!local->current) {
        if (!reader_finished(&request->reader))
            return fail_malformed(request);
        struct local_object *portal = local_add(client, &local->portals, "", &request->command);
        if (!portal)
            return fail(request, "53200", "out of memory");
        begin_run(client, portal, true);
    }
    return continue_run(request, 0);
}

static enum step on_parse(struct local_request *request)
{
    struct client *client = request->client;
    struct local_list *list = &local_of(client)->statements;
    const char *name = request->name;
    if (name[0] && (local_find(list, name) || prepared_find(&client->session, name)))
        return fail(request, "42P05", "a prepared statement of that name already exists");
    if (read_u16(&request->reader) != 0)
        return fail(request, "0A000", "droverd's own commands take no parameters");
    if (!reader_finished(&request->reader))
        return fail_malformed(request);
    if (name[0] && list->count >= MAX_LOCAL_STATEMENTS)
        return fail(request, "54000",
                    "this client has prepared too many of droverd's own commands");
    if (!local_add_statement(client, name, request->text, &request->command))
        return fail(request, "53200", "out of memory");
    write_empty_message(client_output(client), '1');
    return STEP_TAKEN;
}

static bool read_result_formats(struct reader *reader, uint16_t columns, uint32_t *binary)
{
    uint16_t count = read_u16(reader);
    *binary = 0;
    for (uint16_t i = 0; i < count && !reader->overran; i++) {
        uint16_t format = read_u16(reader);
        if (format > 1)
            return false;
        if (format && i < columns)
            *binary |= count == 1 ? UINT32_MAX : 1U << i;
    }
    return reader_finished(reader) && (count <= 1 || count == columns || columns == 0);
}

static enum step on_bind(struct local_request *request)
{
    struct client *client = request->client;
    struct local_list *list = &local_of(client)->portals;
    const struct local_command *command = &request->object->command;
    uint32_t binary;
    read_bytes(&request->reader, read_u16(&request->reader) * sizeof(uint16_t));
    if (read_u16(&request->reader) != 0)
        return fail(request, "08P01", "droverd's own commands take no parameters");
    if (!read_result_formats(&request->reader, column_count(command->columns), &binary))
        return fail_malformed(request);
    if (request->name[0] && local_find(list, request->name))
        return fail(request, "42P03", "a portal of that name already exists");
    if (request->name[0] && list->count >= MAX_LOCAL_PORTALS)
        return fail(request, "54000", "this client has too many portals of droverd's own commands");
    struct local_object *portal = local_add(client, list, request->name, command);
    if (!portal)
        return fail(request, "53200", "out of memory");
    portal->binary = binary;
    write_empty_message(client_output(client), '2');
    return STEP_TAKEN;
}

static enum step on_describe(const struct local_request *request)
{
    static const uint8_t no_parameters[2];
    const struct local_object *object = request->object;
    struct buffer *out = client_output(request->client);
    if (request->list == &local_of(request->client)->statements)
        write_message(out, 't', span_of(no_parameters, sizeof no_parameters));
    write_description(out, object->command.columns, object->command.argument, object->binary);
    return STEP_TAKEN;
}

static enum step on_execute(struct local_request *request)
{
    uint32_t limit = read_u32(&request->reader);
    if (!reader_finished(&request->reader))
        return fail_malformed(request);
    if (!local_of(request->client)->current)
        begin_run(request->client, request->object, false);
    return continue_run(request, limit > INT32_MAX ? 0 : limit);
}

static enum step on_close(const struct local_request *request)
{
    local_remove(request->client, request->list, request->target);
    write_empty_message(client_output(request->client), '3');
    return STEP_TAKEN;
}

static enum step carry_out(struct local_request *request)
{
    uint8_t type = request->message->type;
    if (type == 'S') {
        conclude(request->client);
        return STEP_TAKEN;
    }
    if (type == 'F')
        return fail(request, "0A000", "the console has no functions");
    if (!message_is_whole(request->message))
        return fail(request, "54000", "the message is too long for one of droverd's own commands");
    if (type == 'Q')
        return on_query(request);
    local_of(request->client)->group_open = true;
    if (type == 'P')
        return on_parse(request);
    if (!request->list || request->reader.overran)
        return fail_malformed(request);
    if (type == 'C')
        return on_close(request);
    if (!request->object)
        return fail_missing(request);
    if (type == 'B')
        return on_bind(request);
    return type == 'D' ? on_describe(request) : on_execute(request);
}

/* Whose message it is */

static bool recognize(struct local_request *request)
{
    struct local_commands *commands = commands_of(request->client);
    const char *text = request->text = read_text(&request->reader);
    return !request->reader.overran && message_is_whole(request->message) &&
           commands->responder->recognize(commands->context, request->client, span_of_text(text),
                                          &request->command);
}

/* `kind` is as in Describe. */
static bool look_up(struct local_request *request, uint8_t kind)
{
    struct local *local = local_of(request->client);
    request->target = read_text(&request->reader);
    if (!local || request->reader.overran || (kind != 'S' && kind != 'P'))
        return false;
    request->list = kind == 'S' ? &local->statements : &local->portals;
    request->object = local_find(request->list, request->target);
    return request->object != NULL;
}

static bool is_ours(struct local_request *request)
{
    const struct client *client = request->client;
    switch (request->message->type) {
    case 'Q':
        return recognize(request);
    case 'P':
        request->name = read_text(&request->reader);
        return recognize(request) ||
               (request->name[0] && local_has_statement(client, request->name));
    case 'B':
        request->name = read_text(&request->reader);
        return look_up(request, 'S');
    case 'D':
    case 'C':
        return look_up(request, read_u8(&request->reader));
    case 'E':
        return look_up(request, 'P');
    case 'S':
        return local_of(client) && local_of(client)->group_open;
    default:
        return false;
    }
}

/* What the message makes on a server takes the place of ours of that name. */
static void make_way(const struct local_request *request)
{
    struct client *client = request->client;
    struct local *local = local_of(client);
    uint8_t type = request->message->type;
    /* Its Sync is then the relay's, and need not wait for the answers. */
    local->group_open = false;
    if (type == 'Q' || (type == 'P' && !request->name[0]))
        local_remove(client, &local->statements, "");
    if (type == 'Q' || type == 'B')
        local_remove(client, &local->portals, request->name);
    if (type == 'S' && !client->backend)
        local_drop_portals(client);
}

static bool on_request(struct client *client, const struct message *message, enum step *step)
{
    struct local_request request = {
        .client = client, .message = message, .reader = reader_over(message->body), .name = ""
    };
    if (is_console(client) && !local_of(client))
        client->intercepted = local_new(client);
    if (!is_ours(&request) && !is_console(client)) {
        if (local_of(client))
            make_way(&request);
        return false;
    }
    *step = STEP_LATER;
    if (!local_of(client) && (is_console(client) || !(client->intercepted = local_new(client))))
        client_fail(client, "53200", "out of memory");
    else if (request_may_be_answered(client))
        *step = carry_out(&request);
    return true;
}

static void on_statements_dropped(struct client *client)
{
    local_drop_statement(client, NULL);
}

void local_commands_init(struct local_commands *commands, struct loop *loop,
                         const struct responder *responder, void *context)
{
    *commands = (struct local_commands){
        .interceptor = { on_request, on_cancel, local_drop_portals, on_statements_dropped,
                         local_forget, local_save, local_restore },
        .responder = responder,
        .context = context,
    };
    share_init(&commands->share, loop);
}

void local_commands_destroy(struct local_commands *commands)
{
    share_destroy(&commands->share);
}
