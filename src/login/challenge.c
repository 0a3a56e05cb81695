#include "login/challenge.h"

#include "base/clock.h"
#include "config/passwd.h"

#include "login/clear_password.h"
#include "login/login.h"

#include <stdio.h>

enum { MAX_ANSWER_SIZE = 65535 }; /* the server's own limit */

static void ask(struct client *client, enum login_step step, uint32_t code, struct span data)
{
    write_authentication(client_output(client), code, data);
    login_of(client)->step = step;
    shared_set(client->record->since, clock_now_us());
    stream_resume(&client->stream);
}

static void ask_for_md5(struct client *client)
{
    struct login *login = login_of(client);
    if (crypto_random(login->md5_salt, MD5_SALT_SIZE))
        ask(client, LOGIN_ASKED_MD5, AUTH_MD5, span_of(login->md5_salt, MD5_SALT_SIZE));
    else
        client_fail(client, "XX000", "could not generate a random salt");
}

static void ask_for_scram(struct client *client)
{
    struct login *login = login_of(client);
    struct scram_verifier verifier;
    bool real =
        credentials_verifier(client->process->shared, login->has_secret ? &login->secret : NULL,
                             login->startup.user, &verifier);
    if (!real && !login->failure)
        login->failure = "an md5 hash cannot check scram-sha-256: store the password or its SCRAM "
                         "verifier in pool_passwd, or use the method \"md5\"";
    scram_server_init(&login->scram, &verifier, login->failure != NULL,
                      span_of(login->tls.binding, login->tls.binding_size));
    ask(client, LOGIN_ASKED_MECHANISM, AUTH_SASL, scram_server_mechanisms(&login->scram));
}

void challenge_begin(struct client *client, login_step_fn *done)
{
    struct login *login = login_of(client);
    login->next = done;
    const struct settings *settings = login->config->settings;
    bool unknown = !login->has_secret && !login->was_looked_up;
    if (login->method == HBA_PASSWORD ||
        (unknown && !login->config->hba && settings->allow_clear_text_frontend_auth)) {
        ask(client, LOGIN_ASKED_PASSWORD, AUTH_CLEARTEXT, span_of(NULL, 0));
        return;
    }
    if (unknown && !login->failure)
        login->failure = "the user is not in pool_passwd: add it, or set auth_user or (with "
                         "enable_pool_hba off) allow_clear_text_frontend_auth";
    /* As in the server, md5 gives way to SCRAM for a verifier, and an unknown user looks usual. */
    bool has_verifier = login->has_secret
                            ? login->secret.kind == SECRET_SCRAM
                            : !unknown || passwd_is_mostly_verifiers(login->config->passwords);
    if (login->method == HBA_MD5 && !has_verifier)
        ask_for_md5(client);
    else
        ask_for_scram(client);
}

static void take_md5(struct client *client, const char *answer)
{
    struct login *login = login_of(client);
    struct credentials credentials = { .secret = login->has_secret ? &login->secret : NULL };
    char hash[MD5_TEXT_SIZE], expected[MD5_TEXT_SIZE];
    login_conclude_challenge(client,
                             !credentials_md5(&credentials, login->startup.user, hash) &&
                                 md5_response(hash, login->md5_salt, expected) &&
                                 crypto_equal(span_of_text(answer), span_of_text(expected)));
}

static void fail_scram(struct client *client, enum scram_status status)
{
    if (status == SCRAM_REFUSED) {
        login_conclude_challenge(client, false);
        return;
    }
    client->process->shared->login_failures++;
    client_fail(client, status == SCRAM_VIOLATION ? "08P01" : "53200", "SCRAM failed: %s",
                login_of(client)->scram.exchange.error);
}

static void take_scram_first(struct client *client, struct span first)
{
    struct login *login = login_of(client);
    struct buffer reply = { 0 };
    enum scram_status status =
        scram_server_first(&login->scram, span_of_text(login->mechanism), first, &reply);
    if (status == SCRAM_OK)
        ask(client, LOGIN_ASKED_SCRAM_FINAL, AUTH_SASL_CONTINUE, buffer_span(&reply));
    else
        fail_scram(client, status);
    buffer_free(&reply);
}

/* A client may leave out its first message here, and is then asked for it by an empty challenge. */
static void take_mechanism(struct client *client, struct span body)
{
    struct login *login = login_of(client);
    struct reader reader = reader_over(body);
    (void)snprintf(login->mechanism, sizeof login->mechanism, "%s", read_text(&reader));
    struct span first = read_value(&reader);
    if (!reader_finished(&reader))
        client_fail(client, "08P01", "malformed SASL message");
    else if (first.data)
        take_scram_first(client, first);
    else
        ask(client, LOGIN_ASKED_SCRAM_FIRST, AUTH_SASL_CONTINUE, first);
}

static void take_scram_final(struct client *client, struct span proof)
{
    struct login *login = login_of(client);
    struct buffer reply = { 0 };
    struct scram_keys keys;
    enum scram_status status = scram_server_final(&login->scram, proof, &keys, &reply);
    if (status == SCRAM_OK) {
        if (login->secret.kind == SECRET_SCRAM)
            credentials_learn_keys(client->process->shared, &keys);
        write_authentication(client_output(client), AUTH_SASL_FINAL, buffer_span(&reply));
        login_conclude_challenge(client, true);
    } else {
        fail_scram(client, status);
    }
    explicit_bzero(&keys, sizeof keys);
    buffer_free(&reply);
}

static void take_password(struct client *client, struct span body)
{
    struct reader reader = reader_over(body);
    const char *text = read_text(&reader);
    if (!reader_finished(&reader))
        client_fail(client, "08P01", "invalid password packet size");
    else if (login_of(client)->step == LOGIN_ASKED_MD5)
        take_md5(client, text);
    else
        clear_password_check(client, text);
}

static void take_answer(struct client *client, struct span body)
{
    enum login_step step = login_of(client)->step;
    if (step == LOGIN_ASKED_MECHANISM)
        take_mechanism(client, body);
    else if (step == LOGIN_ASKED_SCRAM_FIRST)
        take_scram_first(client, body);
    else if (step == LOGIN_ASKED_SCRAM_FINAL)
        take_scram_final(client, body);
    else
        take_password(client, body);
}

size_t challenge_input(struct client *client, struct span input)
{
    struct message message;
    enum framing framing = message_peek(input, &message);
    if (framing == FRAMING_SHORT)
        return 0;
    if (framing == FRAMING_INVALID || message.size > MAX_ANSWER_SIZE)
        client_fail(client, "08P01", "invalid message length");
    else if (message.type == 'X')
        client_close(client, "the client had no password to give");
    else if (message.type != 'p')
        client_fail(client, "08P01", "expected password response, got message type %d",
                    message.type);
    else if (!message_is_whole(&message))
        return 0;
    else
        take_answer(client, message.body);
    return framing == FRAMING_OK ? message_bytes(&message).size : 0;
}
