/* hba.h - the rules of pool_hba.conf: who may connect, and how they prove themselves. */
#pragma once

#include "parse/files.h"

#include <sys/socket.h>

enum { HBA_HOST_NAME_SIZE = 256 };

enum hba_method {
    HBA_REJECT,
    HBA_TRUST,
    HBA_PASSWORD,
    HBA_MD5,
    HBA_SCRAM,
    HBA_CERT,
    HBA_PEER,
};

struct hba;

struct ident;

struct hba_file {
    const char *path;
    const struct ident *ident; /* has the maps that rules may name; may be NULL */
    bool is_pgbouncer;         /* it means what it does to PgBouncer, which skips bad lines */
};

/* NULL if the file has any error, or no rule; `problems` then says why. */
struct hba *hba_load(struct files *files, struct hba_file file, struct problems *problems);

/* Rules that ask the same of everybody. NULL if memory ran out, which is reported. */
struct hba *hba_with_one_method(enum hba_method method, struct problems *problems);

/* NULL is allowed. */
void hba_free(struct hba *hba);

/* As it is written in the file. */
const char *hba_method_name(enum hba_method method);

/* The line of the first rule with this method, or 0. */
unsigned hba_first_line_with(const struct hba *hba, enum hba_method method);

/* The line of the first `hostssl` rule, or 0. */
unsigned hba_first_hostssl_line(const struct hba *hba);

struct hba_client {
    const struct sockaddr *address; /* AF_UNIX, AF_INET or AF_INET6 */
    bool tls;
    bool physical_replication; /* then the database counts as "replication" */
    const char *user, *database;
    const char *host_name; /* NULL: not looked up yet. Else what hba_look_up_host() gave */
};

enum hba_outcome {
    HBA_MATCH,
    HBA_NO_MATCH,
    HBA_NEED_HOST_NAME, /* ask again with `host_name` set */
};

struct hba_decision {
    enum hba_outcome outcome;
    enum hba_method method; /* HBA_REJECT unless a rule matched */
    unsigned line;
    const char *map; /* the rule's user map, or NULL; lives as long as the rules */
};

/* The first rule that matches decides. Never blocks. */
struct hba_decision hba_match(const struct hba *hba, const struct hba_client *client);

/*
 * The name of `address`, if that name leads back to the address; otherwise "".
 * Blocks on the resolver. Any thread may call it.
 */
void hba_look_up_host(const struct sockaddr *address, char name[HBA_HOST_NAME_SIZE]);
