#include "config/settings_store.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct allocation {
    struct allocation *next;
    size_t size;
    max_align_t bytes[];
};

void *settings_allocate(struct settings *settings, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + size);
    if (!allocation) {
        settings->out_of_memory = true;
        return NULL;
    }
    allocation->next = settings->memory;
    allocation->size = size;
    settings->memory = allocation;
    return allocation->bytes;
}

const char *settings_printf(struct settings *settings, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = size > 1 ? settings_allocate(settings, size) : NULL;
    if (!text)
        return "";
    va_start(args, format);
    (void)vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void settings_free(struct settings *settings)
{
    if (settings && settings->free_read_rules)
        settings->free_read_rules(settings->read_rules);
    while (settings && settings->memory) {
        struct allocation *allocation = settings->memory;
        settings->memory = allocation->next;
        explicit_bzero(allocation->bytes, allocation->size);
        free(allocation);
    }
    free(settings);
}

bool string_list_has(const struct string_list *list, const char *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], item) == 0)
            return true;
    return false;
}
