#include "hooks/texts.h"

#include "base/hash.h"
#include "wire/fields.h"

#include <assert.h>
#include <stdlib.h>

struct key {
    uint8_t kind;
    char name[NAME_SIZE];
};

struct named_text {
    struct key key;
    struct text_start start;
    UT_hash_handle hh;
};

static struct named_text *find(const struct texts *texts, uint8_t kind, const char *name)
{
    struct key key = { .kind = kind };
    struct named_text *found;
    name_copy(key.name, name);
    HASH_FIND(hh, texts->table, &key, sizeof key, found);
    return found;
}

/* As the most recently used. */
static void add(struct texts *texts, struct named_text *entry)
{
    HASH_ADD(hh, texts->table, key, sizeof entry->key, entry);
    if (!entry->hh.tbl)
        free(entry);
}

static void drop(struct texts *texts, struct named_text *entry)
{
    assert(entry != texts->table || !entry->hh.prev);
    HASH_DEL(texts->table, entry);
    free(entry);
}

struct text_start texts_find(struct texts *texts, uint8_t kind, const char *name)
{
    struct named_text *found = find(texts, kind, name);
    if (!found)
        return (struct text_start){ 0 };
    struct text_start start = found->start;
    if (found->hh.next) {
        HASH_DEL(texts->table, found);
        add(texts, found);
    }
    return start;
}

void texts_set(struct texts *texts, uint8_t kind, const char *name, const struct text_start *start)
{
    struct named_text *entry = find(texts, kind, name);
    if (entry) {
        entry->start = *start;
        return;
    }
    if (HASH_COUNT(texts->table) == MAX_TEXTS)
        drop(texts, texts->table);
    if (!(entry = malloc(sizeof *entry)))
        return;
    *entry = (struct named_text){ .key.kind = kind, .start = *start };
    name_copy(entry->key.name, name);
    add(texts, entry);
}

void texts_remove(struct texts *texts, uint8_t kind, const char *name)
{
    struct named_text *entry = find(texts, kind, name);
    if (entry)
        drop(texts, entry);
}

void texts_clear(struct texts *texts)
{
    struct named_text *entry = texts->table;
    HASH_CLEAR(hh, texts->table);
    for (struct named_text *next; entry; entry = next) {
        next = entry->hh.next;
        free(entry);
    }
}

void texts_save(const struct texts *texts, struct buffer *saved)
{
    for (const struct named_text *entry = texts->table; entry; entry = entry->hh.next) {
        struct buffer fields = { 0 };
        fields_put_number(&fields, "kind", entry->key.kind);
        fields_put_text(&fields, "name", entry->key.name);
        fields_put_text(&fields, "text", entry->start.text);
        fields_put_number(&fields, "partial_rollbacks", entry->start.partial_rollbacks);
        fields_put_buffer(saved, "named_text", &fields);
    }
}

void texts_restore(struct texts *texts, struct span saved)
{
    for (struct span fields; fields_next(&saved, "named_text", &fields);) {
        struct text_start start = { fields_get_number(fields, "partial_rollbacks"), "" };
        strncpy(start.text, fields_get_text(fields, "text"), sizeof start.text - 1);
        texts_set(texts, (uint8_t)fields_get_number(fields, "kind"),
                  fields_get_text(fields, "name"), &start);
    }
}
