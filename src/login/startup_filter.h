/* startup_filter.h - what the settings take out of a client's startup packet, and add to it. */
#pragma once

#include "config/settings_store.h"
#include "io/address.h"
#include "wire/startup.h"

/* Applies ignore_startup_parameters and application_name_add_host. False if memory ran out. */
bool startup_filter(struct startup *startup, const struct settings *settings,
                    const struct address *address);
