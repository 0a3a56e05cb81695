/* server_login.h - answers a server's demands for a password. Bytes in, bytes out. */
#pragma once

#include "backend/credentials.h"

/* How a server wants a user to prove itself. */
enum server_auth {
    SERVER_AUTH_UNKNOWN,
    SERVER_AUTH_NONE,
    SERVER_AUTH_PASSWORD,
    SERVER_AUTH_MD5,
    SERVER_AUTH_SCRAM
};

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
