#include "backend/credentials.h"

#include <stdlib.h>

const char *credentials_password(const struct credentials *credentials)
{
    const struct secret *secret = credentials->secret;
    return secret && secret->kind == SECRET_PLAIN ? secret->text : credentials->password;
}

static const char no_secret[] = "no secret is known for the user: add one to pool_passwd, or set "
                                "auth_user or allow_clear_text_frontend_auth";

const char *credentials_md5(const struct credentials *credentials, const char *user,
                            char hash[MD5_TEXT_SIZE])
{
    const struct secret *secret = credentials->secret;
    const char *password = credentials_password(credentials);
    if (secret && secret->kind == SECRET_MD5) {
        memcpy(hash, secret->text, MD5_TEXT_SIZE);
        return NULL;
    }
    if (password)
        return md5_hash_password(span_of_text(password), user, hash) ? NULL
                                                                     : "MD5 is not available";
    return secret ? "a SCRAM verifier cannot answer md5: store the password or its md5 hash in "
                    "pool_passwd, or give the user a SCRAM password on the server"
                  : no_secret;
}

static struct cache_key key_of_password(const struct shared *shared, const char *password,
                                        const struct scram_salt *salt)
{
    return CACHE_KEY(span_of_text("derived"), span_of(shared->secret, sizeof shared->secret),
                     span_of_text(password), span_of(salt, sizeof *salt));
}

static bool keys_of_stored(struct shared *shared, const char *password,
                           const struct scram_salt *salt, struct scram_keys *keys)
{
    struct cache_key key = key_of_password(shared, password, salt);
    if (cache_get_value(&shared->keys, &key, keys, sizeof *keys))
        return true;
    if (!scram_derive_keys(span_of_text(password), salt, keys))
        return false;
    cache_put(&shared->keys, &key, span_of(keys, sizeof *keys));
    return true;
}

/*
 * Any stranger can offer passwords, so their keys are kept apart from the learned ones, which
 * cannot be made again once they have been crowded out.
 */
static bool recall_offered(const struct shared *shared, const char *password,
                           const struct scram_salt *salt, struct scram_keys *keys)
{
    struct cache_key key = key_of_password(shared, password, salt);
    return cache_get_value(&shared->logins, &key, keys, sizeof *keys);
}

void credentials_keep_derivation(struct shared *shared, const struct derivation *derivation)
{
    struct cache_key key = key_of_password(shared, derivation->password, &derivation->salt);
    cache_put(&shared->logins, &key, span_of(&derivation->keys, sizeof derivation->keys));
}

static void derive(void *job)
{
    struct derivation *derivation = job;
    derivation->succeeded =
        scram_derive_keys(span_of_text(derivation->password), &derivation->salt, &derivation->keys);
}

struct offload *credentials_derive(struct loop *loop, const char *password,
                                   const struct scram_salt *salt, offload_handler *done,
                                   void *context)
{
    struct derivation head = { .salt = *salt };
    struct buffer job = { 0 };
    buffer_append(&job, &head, offsetof(struct derivation, password));
    write_text(&job, password);
    struct offload *offload = job.failed ? NULL
                                         : offload_start(loop, buffer_span(&job).data,
                                                         buffer_size(&job), derive, done, context);
    crypto_free_buffer(&job);
    return offload;
}

static struct cache_key key_of_stored_key(const uint8_t stored_key[SCRAM_KEY_SIZE])
{
    return CACHE_KEY(span_of_text("learned"), span_of(stored_key, SCRAM_KEY_SIZE));
}

static bool recall_keys(const struct shared *shared, const uint8_t stored_key[SCRAM_KEY_SIZE],
                        struct scram_keys *keys)
{
    struct cache_key key = key_of_stored_key(stored_key);
    return cache_get_value(&shared->keys, &key, keys, sizeof *keys);
}

void credentials_learn_keys(struct shared *shared, const struct scram_keys *keys)
{
    struct scram_keys known;
    if (recall_keys(shared, keys->stored_key, &known))
        return;
    struct cache_key key = key_of_stored_key(keys->stored_key);
    cache_put(&shared->keys, &key, span_of(keys, sizeof *keys));
}

const char credentials_underived[] = "the keys of the password have not been derived";

const char *credentials_scram(struct shared *shared, const struct credentials *credentials,
                              const struct scram_salt *salt, struct scram_keys *keys)
{
    const struct secret *secret = credentials->secret;
    const char *password = credentials_password(credentials);
    bool has_verifier = secret && secret->kind == SECRET_SCRAM;
    bool is_servers = has_verifier && scram_salt_equal(&secret->verifier.salt, salt);
    if (is_servers && recall_keys(shared, secret->verifier.stored_key, keys))
        return NULL;
    /* The server may ask for a number of iterations that would hold up the loop. */
    if (password &&
        (password == credentials->password || salt->iterations > SCRAM_DEFAULT_ITERATIONS))
        return recall_offered(shared, password, salt, keys) ? NULL : credentials_underived;
    if (password)
        return keys_of_stored(shared, password, salt, keys) ? NULL
                                                            : "its keys could not be derived";
    if (is_servers)
        return "a SCRAM verifier works only once a client of that user has logged in with "
               "scram-sha-256 or password: use one of these methods in pool_hba.conf, or store the "
               "password in pool_passwd";
    if (has_verifier)
        return "the stored SCRAM verifier is not the server's own: copy rolpassword from pg_authid "
               "into pool_passwd";
    return secret ? "an md5 hash cannot answer SCRAM: store the password or the server's SCRAM "
                    "verifier in pool_passwd"
                  : no_secret;
}

bool credentials_verifier(struct shared *shared, const struct secret *secret, const char *user,
                          struct scram_verifier *verifier)
{
    if (secret && secret->kind == SECRET_SCRAM) {
        *verifier = secret->verifier;
        return true;
    }
    struct scram_keys keys;
    *verifier = (struct scram_verifier){ 0 };
    if (!scram_make_salt(span_of(shared->secret, sizeof shared->secret), user, &verifier->salt) ||
        !secret || secret->kind != SECRET_PLAIN ||
        !keys_of_stored(shared, secret->text, &verifier->salt, &keys))
        return false;
    memcpy(verifier->stored_key, keys.stored_key, SCRAM_KEY_SIZE);
    memcpy(verifier->server_key, keys.server_key, SCRAM_KEY_SIZE);
    explicit_bzero(&keys, sizeof keys);
    return true;
}

static bool accept_keys(struct shared *shared, const struct scram_verifier *verifier,
                        const struct scram_keys *keys)
{
    bool right = crypto_equal(span_of(keys->stored_key, SCRAM_KEY_SIZE),
                              span_of(verifier->stored_key, SCRAM_KEY_SIZE));
    if (right)
        credentials_learn_keys(shared, keys);
    return right;
}

bool credentials_accept_derivation(struct shared *shared, const struct secret *secret,
                                   const struct derivation *derivation)
{
    bool right = derivation->succeeded && accept_keys(shared, &secret->verifier, &derivation->keys);
    if (right)
        credentials_keep_derivation(shared, derivation);
    return right;
}

static bool matches_verifier(struct shared *shared, const struct scram_verifier *verifier,
                             const char *password)
{
    struct scram_keys keys;
    bool right = recall_offered(shared, password, &verifier->salt, &keys) &&
                 accept_keys(shared, verifier, &keys);
    explicit_bzero(&keys, sizeof keys);
    return right;
}

bool credentials_know_password(struct shared *shared, const struct secret *secret, const char *user,
                               const char *password)
{
    char hash[MD5_TEXT_SIZE];
    if (secret->kind == SECRET_SCRAM)
        return matches_verifier(shared, &secret->verifier, password);
    if (secret->kind == SECRET_PLAIN)
        return crypto_equal(span_of_text(password), span_of_text(secret->text));
    return md5_hash_password(span_of_text(password), user, hash) &&
           crypto_equal(span_of_text(hash), span_of_text(secret->text));
}

void credentials_keep_password(char **slot, const char *password)
{
    char *old = *slot;
    *slot = password ? strdup(password) : NULL;
    if (old)
        explicit_bzero(old, strlen(old));
    free(old);
}

bool credentials_copy_secret(struct secret *to, const struct secret *from)
{
    secret_free(to);
    char *text = strdup(from->text);
    if (text) {
        *to = *from;
        to->text = text;
    }
    return text != NULL;
}
