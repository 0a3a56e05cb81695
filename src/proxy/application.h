/* application.h - what the program that links the engine has asked for. */
#pragma once

#include "hooks/hooks.h"

struct drover_proxy {
    void *data;
    struct hooks hooks;
    char *file;      /* or NULL */
    char **settings; /* each "name=value" */
    size_t setting_count;
    bool out_of_memory;
};
