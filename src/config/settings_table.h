/*
 * settings_table.h - the one description of every setting, from which parsing, checks, reload,
 * display and the manual all follow. Private to src/config.
 */
#pragma once

#include "config/settings_store.h"

enum setting_type {
    TYPE_BOOL,
    TYPE_INT,
    TYPE_MODE,   /* int, shown in octal */
    TYPE_REAL,   /* double */
    TYPE_TIME,   /* int64_t microseconds; `unit` is that of a bare number */
    TYPE_BYTES,  /* int64_t */
    TYPE_CHOICE, /* an enum; one of `choices` */
    TYPE_FLAGS,  /* unsigned; any of `choices`, between `separator`s */
    TYPE_STRING,
    TYPE_PASSWORD, /* a string that may be encrypted */
    TYPE_LIST,     /* struct string_list; items between `separator`s */
};

enum setting_scope {
    SCOPE_GLOBAL,
    SCOPE_NODE,         /* the name ends in a node's number */
    SCOPE_NODE_OR_EVERY /* it may; without one it is for the nodes that lack their own */
};

struct choice {
    const char *name; /* NULL ends a list; the first name of a value is the one shown */
    int value;
};

struct setting {
    const char *name, *old_name;
    const char *section; /* set on the first setting of each */
    const char *description;
    const char *default_value;
    /* Where the default depends on earlier rows: computes it, and says so in words. */
    void (*derive_default)(struct settings *settings);
    const char *derived_default;
    size_t offset; /* in struct settings or, if the scope is not global, struct node */
    int64_t min, max, unit;
    const struct choice *choices;
    enum setting_type type;
    enum setting_scope scope;
    char separator;
    bool needs_restart;
    bool is_path;        /* a relative one starts at the settings file */
    bool is_secret;      /* as every TYPE_PASSWORD is */
    bool in_whole_units; /* a time that is rounded up to a multiple of `unit` */
    bool takes_boolean;  /* a choice whose "on" and "off" may be spelt as any boolean */
};

enum { MAX_SETTINGS = 192 };
extern const struct setting setting_table[];
extern const size_t setting_count;

/* The name without the number at its end. */
struct span setting_stem(const char *name);

/*
 * The setting of a lower-case name, or NULL. `node` gets the number at its end, which is at most
 * MAX_NODES and so may be out of range, or NO_NODE.
 */
const struct setting *setting_find(const char *name, int *node);

/* Where a setting that is known to exist stands in the table. */
size_t setting_row(const char *name);

/* Where the value is. For a node's setting, a NULL `node` means the one for every node. */
void *setting_field(const struct setting *setting, const struct settings *settings,
                    const struct node *node);
