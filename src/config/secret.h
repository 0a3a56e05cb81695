/* secret.h - one stored secret, in any of the forms that pgpool-II and PostgreSQL write. */
#pragma once

#include "parse/files.h"
#include "wire/scram.h"

enum {
    SECRET_MAX_LENGTH = 4096, /* as it is written */
    SECRET_KEY_SIZE = 256,
};

enum secret_kind { SECRET_PLAIN, SECRET_MD5, SECRET_SCRAM };

struct secret {
    enum secret_kind kind;
    char *text; /* the password, decrypted and without a prefix; the md5 hash; or the verifier */
    struct scram_verifier verifier; /* for SECRET_SCRAM */
};

/*
 * Reads the key of AES secrets. `key` is "" if `path` is NULL, if the file is missing and
 * `optional`, or after an error.
 */
void secret_read_key(struct files *files, const char *path, bool optional,
                     char key[SECRET_KEY_SIZE], struct problems *problems);

/*
 * Classifies and decodes `text`: TEXT..., AES..., md5..., SCRAM-SHA-256$... or else plain.
 * `key` may be "". Returns NULL, or static text that says what is wrong and holds nothing secret;
 * `secret` is then all zero. An empty password is wrong.
 */
const char *secret_parse(struct span text, const char *key, struct secret *secret);

/* The same for what PostgreSQL or PgBouncer has stored, where TEXT and AES mean nothing. */
const char *secret_parse_bare(struct span text, struct secret *secret);

/* An md5 hash with blanks after it, which make it a plain password. */
bool secret_is_padded_hash(struct span text);

/* Wipes it, and leaves all zero. */
void secret_free(struct secret *secret);
