#include "hooks/session.h"

#include "hooks/filter.h"
#include "wire/fields.h"

#include <stdio.h>

static bool follows_statements(const struct hooks *hooks)
{
    return hooks->statement || hooks->statement_end || hooks->transaction_end;
}

static drover_session *session_of(const struct client *client)
{
    return container_of(client->watcher, drover_session, watcher);
}

/* Or NULL. */
static struct filter *filter_of(const struct client *client)
{
    return client->watcher ? session_of(client)->filter : NULL;
}

static void on_admitted(struct client *client)
{
    if (filter_of(client))
        filter_start(filter_of(client));
}

static void on_closing(struct client *client)
{
    drover_session *session = session_of(client);
    if (session->filter)
        filter_free(session->filter);
    if (session->hooks->client_end)
        session->hooks->client_end(session);
    client->watcher = NULL;
    free(session->certificate_name);
    free(session);
}

static drover_session *session_new(struct hooks *hooks, struct client *client, const char *database,
                                   const char *certificate_name)
{
    drover_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (drover_session){ .watcher = { on_admitted, on_closing },
                                 .hooks = hooks,
                                 .client = client };
    name_copy(session->user, client->record->user);
    name_copy(session->database, database);
    if ((certificate_name && !(session->certificate_name = strdup(certificate_name))) ||
        (follows_statements(hooks) && !(session->filter = filter_new(session)))) {
        free(session->certificate_name);
        free(session);
        return NULL;
    }
    client->watcher = &session->watcher;
    return session;
}

static bool begin(struct client *client, const char *database, const char *certificate_name,
                  char *route)
{
    struct hooks *hooks = client->relay->hooks;
    if (!hooks || !(hooks->login || hooks->client_end || follows_statements(hooks)))
        return true;
    drover_session *session = session_new(hooks, client, database, certificate_name);
    if (!session) {
        client_fail(client, "53200", "out of memory");
        return false;
    }
    struct login_verdict verdict = { 0 };
    verdict.route = route;
    session->verdict = &verdict;
    if (hooks->login)
        hooks->login(session);
    session->verdict = NULL;
    if (!refusal_is_made(&verdict.refusal))
        return true;
    client->process->shared->login_failures++;
    client_fail(client, verdict.refusal.sqlstate, "%s", verdict.refusal.message);
    return false;
}

bool hooks_begin_session(struct client *client, const char *certificate_name, char route[NAME_SIZE])
{
    return begin(client, client->database, certificate_name, route);
}

/* Moving */

bool hooks_let_move(const struct client *client)
{
    struct filter *filter = filter_of(client);
    return !filter || filter_is_at_rest(filter);
}

bool hooks_see_out(struct client *client)
{
    struct filter *filter = filter_of(client);
    return filter && filter_see_out(filter);
}

void hooks_save_session(const struct client *client, struct buffer *saved)
{
    if (!client->watcher)
        return;
    fields_put_text(saved, "asked_database", session_of(client)->database);
    fields_put_text(saved, "certificate_name", session_of(client)->certificate_name);
    if (filter_of(client))
        texts_save(filter_texts(filter_of(client)), saved);
}

void hooks_resume_session(struct client *client, struct span saved)
{
    const char *database = fields_get_text(saved, "asked_database");
    const char *certificate_name = fields_get_text(saved, "certificate_name");
    if (!client_is(client, CLIENT_STATE_CONSOLE) &&
        begin(client, *database ? database : client->database,
              *certificate_name ? certificate_name : NULL, NULL) &&
        filter_of(client)) {
        texts_restore(filter_texts(filter_of(client)), saved);
        filter_start(filter_of(client));
    }
}

/* For the application */

drover_proxy *drover_session_proxy(const drover_session *session)
{
    return session->hooks->proxy;
}

void drover_session_set_data(drover_session *session, void *data)
{
    session->data = data;
}

void *drover_session_data(const drover_session *session)
{
    return session->data;
}

const char *drover_session_user(const drover_session *session)
{
    return session->user;
}

const char *drover_session_database(const drover_session *session)
{
    return session->database;
}

const struct sockaddr *drover_session_address(const drover_session *session)
{
    return &session->client->record->address.any;
}

bool drover_session_has_tls(const drover_session *session)
{
    return session->client->record->tls;
}

const char *drover_session_certificate_name(const drover_session *session)
{
    return session->certificate_name;
}

bool drover_session_is_moving(const drover_session *session)
{
    return session->verdict ? !session->verdict->route : session->client->has_moved;
}

void drover_session_refuse(drover_session *session, const char *sqlstate, const char *format, ...)
{
    if (!session->verdict)
        return;
    va_list args;
    va_start(args, format);
    refusal_make(&session->verdict->refusal, sqlstate, format, args);
    va_end(args);
}

void drover_session_set_route(drover_session *session, const char *name)
{
    if (session->verdict && session->verdict->route)
        name_copy(session->verdict->route, name);
}

void drover_session_log(const drover_session *session, const char *format, ...)
{
    char text[PIPE_BUF];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    client_log(session->client, LEVEL_LOG, "%s", text);
}
