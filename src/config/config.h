/*
 * config.h - everything that a reload replaces: settings, access rules, passwords, TLS contexts.
 * A configuration never changes once it is built. It is counted, for one thread, so that a login
 * can finish under the rules that it began with.
 */
#pragma once

#include "config/settings.h"
#include "wire/crypto.h"

struct hba;
struct ident;
struct passwd_table;
struct secret;
struct tls_contexts;

/* What the command line says. Paths are absolute. It must outlive the configurations. */
struct config_source {
    struct settings_source settings;
    const char *hba_file;     /* never NULL */
    const char *key_file;     /* of AES secrets; may be NULL */
    bool key_file_is_default; /* then it need not exist */
};

struct config {
    const struct settings *settings; /* its *_password values are decrypted, and have no prefix */
    struct hba *hba;                 /* NULL if enable_pool_hba is off */
    struct ident *ident;             /* the maps of its rules */
    struct passwd_table *passwords;  /* never NULL */
    struct tls_contexts *tls;        /* never NULL */
    struct secret *route_secrets;    /* the password= of each of the settings' routes */
    const struct config_source *source;
    struct files *files;                   /* NULL once a child has rebuilt it */
    uint8_t passwords_digest[SHA256_SIZE]; /* of pool_passwd, under its key */
    unsigned references;
};

/*
 * Builds a configuration from disk, with one reference, or returns NULL if there was any error.
 * `running` is NULL at the start. On a reload it supplies the settings that need a restart.
 */
struct config *config_load(const struct config_source *source, const struct config *running,
                           struct problems *problems);

/*
 * For the console's SET, in the supervisor: the running pgbouncer.ini with one of its
 * settings changed, until the next config_load(). No file is read again. NULL after any error.
 */
struct config *config_with_setting(const struct config *running, const char *name,
                                   const char *value, struct problems *problems);

/* Appends the bytes from which config_rebuild() builds the same. They hold secrets. */
void config_snapshot(const struct config *config, struct buffer *out);

/*
 * For a child on reload: builds, with no disk access, what the supervisor took the snapshot of.
 * `running` is any earlier configuration of this daemon. Logs the reason and returns NULL on
 * failure.
 */
struct config *config_rebuild(struct span snapshot, const struct config *running);

/*
 * What a route's forced user logs in with: its password=, or else its line in the password file.
 * NULL if there is none, or only a SCRAM verifier, which would need a client's key to be of use.
 * `route` must be of this configuration.
 */
const struct secret *config_forced_secret(const struct config *config,
                                          const struct route_entry *route);

/* Returns its argument. */
struct config *config_ref(struct config *config);

/* NULL is allowed. */
void config_unref(struct config *config);
