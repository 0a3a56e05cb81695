/*
 * credentials.h - what we can show a server for a user, and the keys that come of it.
 * Derived keys are kept in shared memory, so PBKDF2 runs once for a password and a salt, whichever
 * process needs them. A SCRAM client's proof gives away its key, which is kept there too: with the
 * server's own verifier, that is enough to log in, and no password is stored anywhere.
 */
#pragma once

#include "config/secret.h"
#include "io/offload.h"
#include "ipc/shared.h"
#include "wire/md5.h"

/* Either may be NULL. */
struct credentials {
    const struct secret *secret;
    const char *password; /* that a client has offered in clear */
};

/* The clear password, or NULL. */
const char *credentials_password(const struct credentials *credentials);

/* These return NULL, or static text that says why they cannot be had and how to mend that. */
const char *credentials_md5(const struct credentials *credentials, const char *user,
                            char hash[MD5_TEXT_SIZE]);
const char *credentials_scram(struct shared *shared, const struct credentials *credentials,
                              const struct scram_salt *salt, struct scram_keys *keys);

/* What credentials_scram() returns, this very pointer, if only credentials_derive() is missing. */
extern const char credentials_underived[];

/* What a client is checked against, for a secret that is a password or a verifier. */
bool credentials_verifier(struct shared *shared, const struct secret *secret, const char *user,
                          struct scram_verifier *verifier);

/* Compares in constant time. For a verifier, only a password that has been derived is known. */
bool credentials_know_password(struct shared *shared, const struct secret *secret, const char *user,
                               const char *password);

struct derivation {
    struct scram_salt salt;
    struct scram_keys keys;
    bool succeeded;
    char password[];
};

/* Derives an offered password's keys, off the loop. `done` gets a derivation. NULL on failure. */
struct offload *credentials_derive(struct loop *loop, const char *password,
                                   const struct scram_salt *salt, offload_handler *done,
                                   void *context);
void credentials_keep_derivation(struct shared *shared, const struct derivation *derivation);

/* Whether its keys are those of the verifier in `secret`; if so, they are kept. */
bool credentials_accept_derivation(struct shared *shared, const struct secret *secret,
                                   const struct derivation *derivation);

void credentials_learn_keys(struct shared *shared, const struct scram_keys *keys);

/* Replaces *slot by a copy of `password`, or by NULL, and wipes what was there. */
void credentials_keep_password(char **slot, const char *password);

/* Replaces `to`. False, and `to` is all zero, if memory ran out. */
bool credentials_copy_secret(struct secret *to, const struct secret *from);
