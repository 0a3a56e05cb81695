#include "console/local_state.h"

#include "wire/fields.h"

enum { MAX_KEPT_TEXT = 4096 };

/* Answers that wait to be read. The console is exempt from the second limit: it must work. */
enum { MAX_MB_PER_CLIENT = 64, MAX_MB_PER_PROCESS = 128, MB = 1024 * 1024 };

static void on_turn(struct chore *chore)
{
    stream_offer_input(&container_of(chore, struct local, chore)->client->stream);
}

struct local *local_new(struct client *client)
{
    struct local *local = calloc(1, sizeof *local);
    if (local) {
        local->client = client;
        share_join(&commands_of(client)->share, &local->chore, on_turn);
        list_init(&local->statements.objects);
        list_init(&local->portals.objects);
    }
    return local;
}

void local_queue_again(struct client *client)
{
    share_leave(&commands_of(client)->share, &local_of(client)->chore);
    share_join(&commands_of(client)->share, &local_of(client)->chore, on_turn);
}

struct local_object *local_find(const struct local_list *list, const char *name)
{
    list_for_each (link, &list->objects) {
        struct local_object *object = container_of(link, struct local_object, link);
        if (strncmp(object->name, name, NAME_SIZE - 1) == 0)
            return object;
    }
    return NULL;
}

void local_charge(struct client *client, struct local_object *portal)
{
    struct answer *answer = &portal->answer;
    size_t size = buffer_size(&answer->values);
    if (answer->values.failed)
        answer_fail(answer, "53200", "out of memory");
    else if (local_of(client)->charged + size > (size_t)MAX_MB_PER_CLIENT * MB)
        answer_fail(answer, "54000", "droverd keeps at most %d MB of its own answers for a client",
                    MAX_MB_PER_CLIENT);
    else if (!is_console(client) &&
             commands_of(client)->unread_bytes + size > (size_t)MAX_MB_PER_PROCESS * MB)
        answer_fail(answer, "54000", "clients have left %d MB of droverd's own answers unread",
                    MAX_MB_PER_PROCESS);
    portal->charged = buffer_size(&answer->values);
    local_of(client)->charged += portal->charged;
    commands_of(client)->unread_bytes += portal->charged;
}

void local_discharge(struct client *client, struct local_object *portal)
{
    struct local_commands *commands = commands_of(client);
    if (portal->stage == PORTAL_RUNNING)
        commands->responder->abandon(commands->context, client, &portal->command, &portal->answer);
    portal->stage = PORTAL_ANSWERED;
    local_of(client)->charged -= portal->charged;
    commands->unread_bytes -= portal->charged;
    portal->charged = 0;
    buffer_free(&portal->answer.values);
}

static void drop(struct client *client, struct local_list *list, struct local_object *object)
{
    local_discharge(client, object);
    list_remove(&object->link);
    list->count--;
    free(object->text);
    free(object);
}

void local_remove(struct client *client, struct local_list *list, const char *name)
{
    struct local_object *object = local_find(list, name);
    if (object)
        drop(client, list, object);
}

struct local_object *local_add(struct client *client, struct local_list *list, const char *name,
                               const struct local_command *command)
{
    struct local_object *object = calloc(1, sizeof *object);
    if (!object)
        return NULL;
    name_copy(object->name, name);
    object->command = *command;
    local_remove(client, list, name);
    list_push_back(&list->objects, &object->link);
    list->count++;
    return object;
}

bool local_add_statement(struct client *client, const char *name, const char *text,
                         const struct local_command *command)
{
    struct local_object *statement =
        local_add(client, &local_of(client)->statements, name, command);
    if (statement && strlen(text) <= MAX_KEPT_TEXT)
        statement->text = strdup(text);
    return statement != NULL;
}

bool local_has_statement(const struct client *client, const char *name)
{
    return local_of(client) && local_find(&local_of(client)->statements, name);
}

void local_drop_statement(struct client *client, const char *name)
{
    if (!local_of(client))
        return;
    struct local_list *list = &local_of(client)->statements;
    list_for_each (link, &list->objects) {
        struct local_object *statement = container_of(link, struct local_object, link);
        if (name ? strcmp(statement->name, name) == 0 : statement->name[0] != '\0')
            drop(client, list, statement);
    }
}

void local_set_in_transaction(struct client *client, bool in_transaction)
{
    local_of(client)->in_transaction = in_transaction;
}

void local_drop_portals(struct client *client)
{
    struct local_list *list = &local_of(client)->portals;
    list_for_each (link, &list->objects) {
        struct local_object *portal = container_of(link, struct local_object, link);
        if (portal != local_of(client)->current)
            drop(client, list, portal);
    }
}

void local_forget(struct client *client)
{
    struct local *local = local_of(client);
    local->current = NULL;
    local_drop_portals(client);
    list_for_each (link, &local->statements.objects)
        drop(client, &local->statements, container_of(link, struct local_object, link));
    loop_drop_event(&local->timer);
    share_leave(&commands_of(client)->share, &local->chore);
    free(local);
    client->intercepted = NULL;
}

/* Moving to another process */

bool local_save(const struct client *client, struct buffer *out)
{
    const struct local *local = local_of(client);
    if (local->current || local->group_open || local->portals.count)
        return false;
    fields_put_number(out, "in_transaction", local->in_transaction);
    list_for_each (link, &local->statements.objects) {
        const struct local_object *statement = container_of(link, struct local_object, link);
        if (!statement->text)
            return false;
        struct buffer fields = { 0 };
        fields_put_text(&fields, "name", statement->name);
        fields_put_text(&fields, "text", statement->text);
        fields_put_buffer(out, "statement", &fields);
    }
    return true;
}

bool local_restore(struct client *client, struct span saved)
{
    struct local_commands *commands = commands_of(client);
    if (!(client->intercepted = local_new(client)))
        return false;
    local_of(client)->in_transaction = fields_get_number(saved, "in_transaction");
    for (struct span fields; fields_next(&saved, "statement", &fields);) {
        const char *text = fields_get_text(fields, "text");
        struct local_command command = { 0 };
        if (!commands->responder->recognize(commands->context, client, span_of_text(text),
                                            &command) ||
            !local_add_statement(client, fields_get_text(fields, "name"), text, &command))
            return false;
    }
    return true;
}
