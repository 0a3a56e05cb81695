/* server_login.h - answers a server's demands for a password. Bytes in, bytes out. */
#pragma once

#include "backend/credentials.h"

/* How a server lets a user in. Who may have one of these may have those before it. */
enum server_auth {
    SERVER_AUTH_UNKNOWN,
    SERVER_AUTH_TRUST, /* without a question, so by droverd's address */
    /* The same, but perhaps by droverd's certificate, or by its system user: over a Unix socket, or
       beside an ident server. */
    SERVER_AUTH_IDENTITY,
    SERVER_AUTH_PASSWORD,
    SERVER_AUTH_MD5,
    SERVER_AUTH_SCRAM,
};

static inline bool server_auth_needs_password(enum server_auth method)
{
    return method >= SERVER_AUTH_PASSWORD;
}

struct server_login {
    struct shared *shared;
    const char *user;
    struct credentials credentials;
    struct span binding; /* of the server's certificate, or empty */

    enum server_auth method;
    bool accepted;      /* AuthenticationOk has come */
    bool server_proved; /* in SCRAM, it must */
    bool lacks_secret;  /* the last failure was ours */
    struct scram_client scram;
    struct scram_salt salt;
};

/*
 * Takes an Authentication message. Returns NULL, or static text that says why it cannot go on.
 * If that is credentials_underived, server_login_prove() carries on, given the keys for `salt`.
 */
const char *server_login_step(struct server_login *login, struct span body, struct buffer *out);
const char *server_login_prove(struct server_login *login, const struct scram_keys *keys,
                               struct buffer *out);

void server_login_free(struct server_login *login);
