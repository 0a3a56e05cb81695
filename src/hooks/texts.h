/* texts.h - remembers what a client's statements and portals say, for when one of them has run. */
#pragma once

#include "wire/message.h"

enum { TEXT_START_SIZE = 256, MAX_TEXTS = 1024 };

struct text_start {
    /* Bit n: command n is a ROLLBACK TO, whose tag is that of a ROLLBACK. The last is for the rest.
     */
    uint64_t partial_rollbacks;
    char text[TEXT_START_SIZE];
};

/* All zero is empty. Past MAX_TEXTS, or if memory is short, it forgets the least recently used. */
struct texts {
    struct named_text *table;
};

/* `kind` is as in Describe. What is not known has an empty text. */
struct text_start texts_find(struct texts *texts, uint8_t kind, const char *name);
void texts_set(struct texts *texts, uint8_t kind, const char *name, const struct text_start *start);
void texts_remove(struct texts *texts, uint8_t kind, const char *name);
void texts_clear(struct texts *texts);

/* As fields, for a client that moves: see wire/fields.h. */
void texts_save(const struct texts *texts, struct buffer *saved);
void texts_restore(struct texts *texts, struct span saved);
