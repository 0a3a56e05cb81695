/* lookup_place.h - where, as whom and with what query the users of a route are looked up. */
#pragma once

#include "config/settings_store.h"
#include "ipc/cache.h"
#include "wire/message.h"

/* The pointers belong to the settings. */
struct lookup_place {
    char route[NAME_SIZE];    /* that leads to the server */
    char database[NAME_SIZE]; /* on that server */
    uint64_t cluster;
    const char *user, *query;
    struct cache_key key; /* equal only where the answers are; so never for two clusters */
};

/* False if the users of that route are not looked up, or if there is no such route. */
bool lookup_place_find(const struct settings *settings, const char *route,
                       struct lookup_place *place);
