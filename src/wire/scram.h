/*
 * scram.h - both sides of SCRAM-SHA-256 and SCRAM-SHA-256-PLUS (RFC 5802, 7677), as PostgreSQL
 * speaks them. Steps take a SASL payload and append the next one to `out`; framing is the caller's.
 * Keys are explicit so that the caller can cache them: only scram_derive_keys() is slow.
 * Needs crypto_init().
 */
#pragma once

#include "wire/crypto.h"

#define SCRAM_MECHANISM "SCRAM-SHA-256"
#define SCRAM_MECHANISM_PLUS "SCRAM-SHA-256-PLUS"

enum {
    SCRAM_KEY_SIZE = SHA256_SIZE,
    SCRAM_DEFAULT_SALT_SIZE = 16,
    SCRAM_MAX_SALT_SIZE = 64,
    SCRAM_DEFAULT_ITERATIONS = 4096,
    SCRAM_MAX_ITERATIONS = 1000000, /* about half a second */
    SCRAM_MAX_MESSAGE_SIZE = 2048,
    SCRAM_MAX_BINDING_SIZE = 64,
    SCRAM_NONCE_LENGTH = 24,
};

/* These three hold no pointers, so they may live in shared memory. */
struct scram_salt {
    uint32_t iterations;
    uint32_t size;
    uint8_t bytes[SCRAM_MAX_SALT_SIZE]; /* zero past `size` */
};

struct scram_keys {
    uint8_t client_key[SCRAM_KEY_SIZE];
    uint8_t server_key[SCRAM_KEY_SIZE];
    uint8_t stored_key[SCRAM_KEY_SIZE];
};

struct scram_verifier {
    struct scram_salt salt;
    uint8_t stored_key[SCRAM_KEY_SIZE];
    uint8_t server_key[SCRAM_KEY_SIZE];
};

enum scram_status {
    SCRAM_OK,
    SCRAM_REFUSED,   /* the peer does not know the password */
    SCRAM_VIOLATION, /* a malformed or misplaced message, or channel binding failed */
    SCRAM_NO_MEMORY,
};

/* Runs SASLprep and PBKDF2. False if memory ran out or the iterations are out of range. */
bool scram_derive_keys(struct span password, const struct scram_salt *salt,
                       struct scram_keys *keys);

/* Parses "SCRAM-SHA-256$iterations:salt$StoredKey:ServerKey". */
bool scram_parse_verifier(struct span text, struct scram_verifier *verifier);

/*
 * A salt that is always the same for this user and `secret` (random bytes of the caller's), and
 * looks like one of PostgreSQL's. For users who have no verifier, and for those who do not exist.
 */
bool scram_make_salt(struct span secret, const char *user, struct scram_salt *salt);

static inline bool scram_salt_equal(const struct scram_salt *a, const struct scram_salt *b)
{
    return a->iterations == b->iterations &&
           span_equal(span_of(a->bytes, a->size), span_of(b->bytes, b->size));
}

/* What the two sides have in common. Callers read `error` and nothing else. */
struct scram_exchange {
    const char *error; /* static text: why the last step failed */
    int steps_done;    /* -1 after a failure */
    char binding_flag; /* 'n', 'y' or 'p' */
    size_t binding_size;
    uint8_t binding[SCRAM_MAX_BINDING_SIZE];
    char nonce[SCRAM_NONCE_LENGTH + 1]; /* our part */
    size_t nonce_offset, nonce_size;    /* of the whole nonce, in the transcript */
    struct buffer transcript;           /* the AuthMessage so far */
};

/* Both sides' parts of the nonce, once the server's first message is there. */
struct span scram_whole_nonce(const struct scram_exchange *exchange);

/* The server's side: init, first, final, free. Freeing an all-zero struct does nothing. */
struct scram_server {
    struct scram_exchange exchange;
    struct scram_verifier verifier;
    bool mock;
};

/*
 * `binding` is the tls-server-end-point hash of our certificate; empty means that PLUS is not
 * offered. A `mock` uses only the verifier's salt, and refuses every proof. Both are copied.
 */
void scram_server_init(struct scram_server *server, const struct scram_verifier *verifier,
                       bool mock, struct span binding);

/* The list for AuthenticationSASL, with all its terminators. Static. */
struct span scram_server_mechanisms(const struct scram_server *server);

enum scram_status scram_server_first(struct scram_server *server, struct span mechanism,
                                     struct span client_first, struct buffer *out);

/* On SCRAM_OK `keys` is complete: the proof gives away the ClientKey. */
enum scram_status scram_server_final(struct scram_server *server, struct span client_final,
                                     struct scram_keys *keys, struct buffer *out);

void scram_server_free(struct scram_server *server);

/* The client's side: init, first, read_salt, final, verify, free. */
struct scram_client {
    struct scram_exchange exchange;
    uint8_t server_signature[SCRAM_KEY_SIZE];
};

/* `binding` is the tls-server-end-point hash of the server's certificate, or empty. Copied. */
void scram_client_init(struct scram_client *client, struct span binding);

/* Picks `*mechanism` (static text) from `offered`, the list in AuthenticationSASL. */
enum scram_status scram_client_first(struct scram_client *client, struct span offered,
                                     const char **mechanism, struct buffer *out);

/* Tells which keys scram_client_final() needs. */
enum scram_status scram_client_read_salt(struct scram_client *client, struct span server_first,
                                         struct scram_salt *salt);

/* Uses the ClientKey and the ServerKey. */
enum scram_status scram_client_final(struct scram_client *client, const struct scram_keys *keys,
                                     struct buffer *out);

/* Until this has returned SCRAM_OK the server has proved nothing: refuse its AuthenticationOk. */
enum scram_status scram_client_verify(struct scram_client *client, struct span server_final);

void scram_client_free(struct scram_client *client);
