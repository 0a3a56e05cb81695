#include "backend/server_login.h"

static const char *lack(struct server_login *login, const char *why)
{
    login->lacks_secret = true;
    return why;
}

static const char *send_password(struct server_login *login, struct buffer *out)
{
    const char *password = credentials_password(&login->credentials);
    if (!password)
        return lack(
            login,
            "the server wants the password in clear text, and droverd does not have it: store it "
            "in pool_passwd, or have clients log in with the method \"password\"");
    write_message(out, 'p', span_of(password, strlen(password) + 1));
    return NULL;
}

static const char *send_md5(struct server_login *login, struct span salt, struct buffer *out)
{
    char hash[MD5_TEXT_SIZE], response[MD5_TEXT_SIZE];
    if (salt.size != MD5_SALT_SIZE)
        return "the server sent a malformed md5 challenge";
    const char *why = credentials_md5(&login->credentials, login->user, hash);
    if (why)
        return lack(login, why);
    if (!md5_response(hash, salt.data, response))
        return "MD5 is not available";
    write_message(out, 'p', span_of(response, sizeof response));
    return NULL;
}

static const char *begin_scram(struct server_login *login, struct span offered, struct buffer *out)
{
    struct buffer first = { 0 };
    const char *mechanism;
    scram_client_init(&login->scram, login->binding);
    bool begun = scram_client_first(&login->scram, offered, &mechanism, &first) == SCRAM_OK;
    if (begun) {
        size_t mark = message_begin(out, 'p');
        write_text(out, mechanism);
        write_u32(out, (uint32_t)buffer_size(&first));
        buffer_append_span(out, buffer_span(&first));
        message_end(out, mark);
    }
    buffer_free(&first);
    return begun ? NULL : login->scram.exchange.error;
}

const char *server_login_prove(struct server_login *login, const struct scram_keys *keys,
                               struct buffer *out)
{
    struct buffer proof = { 0 };
    bool made = scram_client_final(&login->scram, keys, &proof) == SCRAM_OK;
    if (made)
        write_message(out, 'p', buffer_span(&proof));
    buffer_free(&proof);
    return made ? NULL : login->scram.exchange.error;
}

static const char *send_proof(struct server_login *login, struct span challenge, struct buffer *out)
{
    struct scram_keys keys;
    if (scram_client_read_salt(&login->scram, challenge, &login->salt) != SCRAM_OK)
        return login->scram.exchange.error;
    const char *why = credentials_scram(login->shared, &login->credentials, &login->salt, &keys);
    if (why)
        return why == credentials_underived ? why : lack(login, why);
    why = server_login_prove(login, &keys, out);
    explicit_bzero(&keys, sizeof keys);
    return why;
}

static const char *take_first_challenge(struct server_login *login, uint32_t code, struct span data,
                                        struct buffer *out)
{
    switch (code) {
    case AUTH_CLEARTEXT:
        login->method = SERVER_AUTH_PASSWORD;
        return send_password(login, out);
    case AUTH_MD5:
        login->method = SERVER_AUTH_MD5;
        return send_md5(login, data, out);
    case AUTH_SASL:
        login->method = SERVER_AUTH_SCRAM;
        return begin_scram(login, data, out);
    default:
        return lack(login, "the server demands a login method that droverd lacks, such as GSSAPI: "
                           "allow trust, password, md5 or scram-sha-256 in its pg_hba.conf");
    }
}

const char *server_login_step(struct server_login *login, struct span body, struct buffer *out)
{
    struct reader reader = reader_over(body);
    uint32_t code = read_u32(&reader);
    bool in_scram = login->method == SERVER_AUTH_SCRAM && !login->server_proved;
    if (reader.overran || login->accepted)
        return "the server sent a login message that was not expected";
    if (code == AUTH_OK) {
        if (login->method == SERVER_AUTH_UNKNOWN)
            login->method = SERVER_AUTH_TRUST;
        login->accepted = !in_scram;
        return in_scram ? "the server did not prove that it knows the password" : NULL;
    }
    if (login->method == SERVER_AUTH_UNKNOWN)
        return take_first_challenge(login, code, reader.rest, out);
    if (in_scram && code == AUTH_SASL_CONTINUE)
        return send_proof(login, reader.rest, out);
    if (in_scram && code == AUTH_SASL_FINAL) {
        login->server_proved = scram_client_verify(&login->scram, reader.rest) == SCRAM_OK;
        return login->server_proved ? NULL : login->scram.exchange.error;
    }
    return "the server sent a login message that was not expected";
}

void server_login_free(struct server_login *login)
{
    scram_client_free(&login->scram);
    login->method = SERVER_AUTH_UNKNOWN;
    login->accepted = login->server_proved = login->lacks_secret = false;
}
