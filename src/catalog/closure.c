#include "catalog/closure.h"

#include "sql/sql_scan.h"

#include <stdio.h>

enum { REASON_SIZE = 96 };

/* All that have one key. */
struct node {
    UT_hash_handle hh;
    uint32_t key;
    struct effects effects[ROUTES_TO_CODE];
    char name[SQL_MAX_IDENTIFIER + 1], reason[REASON_SIZE];
};

/* Names that differ only past their ASCII start share a node, but the server tells them apart. */
struct spelling {
    UT_hash_handle hh;
    struct node *node;
    bool was_reported;
    char name[];
};

struct code {
    struct node *node;
    enum route_to_code route;
    uint32_t use; /* added to each of its names */
    struct name_set names;
};

struct closure {
    struct node *nodes;
    struct spelling *spellings;
    struct buffer codes;    /* struct code */
    struct buffer settings; /* names, each with its terminator */
    uint32_t setting_count;
    uint64_t resets;
    bool failed;
};

struct closure *closure_new(void)
{
    return calloc(1, sizeof(struct closure));
}

static struct code *codes_of(const struct closure *closure, size_t *count)
{
    *count = buffer_size(&closure->codes) / sizeof(struct code);
    return (struct code *)(void *)closure->codes.data;
}

void closure_free(struct closure *closure)
{
    size_t count;
    for (struct code *codes = codes_of(closure, &count); count > 0;)
        name_set_clear(&codes[--count].names);
    struct node *node = closure->nodes, *next_node;
    struct spelling *spelling = closure->spellings, *next_spelling;
    HASH_CLEAR(hh, closure->nodes);
    HASH_CLEAR(hh, closure->spellings);
    for (; node; node = next_node) {
        next_node = node->hh.next;
        free(node);
    }
    for (; spelling; spelling = next_spelling) {
        next_spelling = spelling->hh.next;
        free(spelling);
    }
    buffer_free(&closure->codes);
    buffer_free(&closure->settings);
    free(closure);
}

static struct node *find_node(const struct closure *closure, uint32_t key)
{
    struct node *node;
    HASH_FIND_BYHASHVALUE(hh, closure->nodes, &key, sizeof key, key >> 3, node);
    return node;
}

/* NULL if memory ran out. */
static struct node *get_node(struct closure *closure, uint32_t key, const char *name)
{
    struct node *node = find_node(closure, key);
    if (node || !(node = calloc(1, sizeof *node)))
        return node;
    node->key = key;
    (void)snprintf(node->name, sizeof node->name, "%s", name);
    HASH_ADD_BYHASHVALUE(hh, closure->nodes, key, sizeof key, key >> 3, node);
    if (node->hh.tbl)
        return node;
    free(node);
    return NULL;
}

/* An operator goes by its first character, as it does in the scanner. */
static uint32_t key_of_name(const char *name)
{
    if (!name[0])
        return KEY_OF_EVERY_STATEMENT;
    return name_key(name, name[strspn(name, SQL_OPERATOR_CHARACTERS)] ? strlen(name) : 1);
}

static struct node *node_for(struct closure *closure, const char *name)
{
    size_t size = strlen(name);
    struct spelling *spelling;
    HASH_FIND(hh, closure->spellings, name, size, spelling);
    if (spelling)
        return spelling->node;
    struct node *node = get_node(closure, key_of_name(name), name);
    if (node && (spelling = calloc(1, sizeof *spelling + size + 1))) {
        spelling->node = node;
        memcpy(spelling->name, name, size);
        HASH_ADD_KEYPTR(hh, closure->spellings, spelling->name, size, spelling);
    }
    if (spelling && spelling->hh.tbl)
        return node;
    free(spelling);
    closure->failed = true;
    return NULL;
}

/* Returns whether that was news. The reason that is kept is the one for the gravest effect. */
static bool add_effects(struct node *node, enum route_to_code route, struct effects more,
                        const char *reason, const char *through)
{
    struct effects *effects = &node->effects[route];
    struct effects before = *effects;
    uint32_t news = more.flags & ~before.flags;
    effects_add(effects, more);
    if (news & SQL_DOUBT || (news & SQL_EFFECTS && !node->reason[0]))
        (void)snprintf(node->reason, sizeof node->reason, "%s%s", reason, through);
    return memcmp(effects, &before, sizeof before) != 0;
}

static void add_code(struct closure *closure, struct code code)
{
    buffer_append(&closure->codes, &code, sizeof code);
    if (closure->codes.failed)
        name_set_clear(&code.names);
}

static struct effects effect_of_setting(struct closure *closure, const char *name)
{
    const char *known = buffer_text(&closure->settings);
    uint32_t number = 0;
    for (; number < closure->setting_count && strcmp(known, name) != 0; number++)
        known += strlen(known) + 1;
    if (number == SUSPECTS_MAX_SETTINGS || closure->settings.failed)
        return (struct effects){ .flags = SQL_DOUBT };
    if (number == closure->setting_count) {
        buffer_append(&closure->settings, name, strlen(name) + 1);
        closure->setting_count += !closure->settings.failed;
    }
    return (struct effects){ .settings = suspects_setting_bit(number) };
}

void closure_add_source(struct closure *closure, struct code_owner owner, struct span source)
{
    static const struct sql_scan_options in_server_encoding = { SQL_ENCODING_ASCII_SAFE, false };
    struct node *node = node_for(closure, owner.name);
    if (!node)
        return;
    struct sql_result scan = sql_scan_routine(source, &in_server_encoding);
    struct effects effects = { .resets = scan.resets | scan.may_reset,
                               .flags = scan.flags,
                               .may_seed = scan.may_seed };
    closure->resets |= effects.resets;
    for (uint32_t i = 0; i < scan.fact_count; i++)
        if (scan.facts[i].kind == SQL_FACT_MAY_SET)
            effects_add(&effects, effect_of_setting(closure, scan.facts[i].name));
    add_effects(node, owner.route, effects,
                effects.flags & SQL_DOUBT ? "its own source, which has dynamic SQL, a computed "
                                            "name or state that cannot be cleaned"
                                          : "its own source",
                "");
    add_code(closure, (struct code){ node, owner.route,
                                     scan.flags & SQL_WRITES ? NAME_IS_WRITTEN : 0, scan.names });
    scan.names = (struct name_set){ 0 };
    sql_result_free(&scan);
}

void closure_add_effects(struct closure *closure, struct code_owner owner, uint32_t flags,
                         const char *reason)
{
    struct node *node = node_for(closure, owner.name);
    if (node)
        add_effects(node, owner.route, (struct effects){ .flags = flags }, reason, "");
}

void closure_add_update_of_settings(struct closure *closure, struct code_owner owner)
{
    struct node *node = node_for(closure, owner.name);
    struct effects effects = { .flags = SQL_SETTINGS,
                               .resets = SQL_MASK_OF_ALL & ~SQL_MASK_OF_ROLE };
    if (node)
        add_effects(node, owner.route, effects, "through ", "pg_settings");
}

void closure_add_use(struct closure *closure, struct code_owner owner, const char *used,
                     bool writes)
{
    struct code code = { .node = node_for(closure, owner.name),
                         .route = owner.route,
                         .use = NAME_IS_OBJECT | (writes ? NAME_IS_WRITTEN : 0) };
    name_set_add(&code.names, key_of_name(used));
    if (code.node)
        add_code(closure, code);
}

static bool spread_to_code(const struct closure *closure, const struct code *code)
{
    bool is_news = false;
    for (uint32_t position = 0, entry; (entry = name_set_next(&code->names, &position));) {
        const struct node *used = find_node(closure, entry & ~(uint32_t)NAME_USES);
        if (used && !(entry & NAME_IS_INERT))
            is_news |= add_effects(code->node, code->route,
                                   effects_of_use(used->effects, entry | code->use), "through ",
                                   used->name);
    }
    return is_news;
}

void closure_spread(struct closure *closure, struct buffer *new_names)
{
    struct node *any = get_node(closure, KEY_OF_ANY_NAME, "a name that is computed");
    closure->failed |= !any;
    size_t count;
    const struct code *codes = codes_of(closure, &count);
    for (bool is_news = any; is_news;) {
        is_news = false;
        for (struct node *node = closure->nodes; node; node = node->hh.next) {
            struct effects effects = effects_of_use(node->effects, NAME_USES);
            effects.resets &= SQL_MASK_OF_ALL; /* a computed name is only a doubt */
            is_news |= add_effects(any, WHEN_NAMED, effects, "through ", node->name);
        }
        for (size_t i = 0; i < count; i++)
            is_news |= spread_to_code(closure, &codes[i]);
    }
    for (struct spelling *each = closure->spellings; each; each = each->hh.next) {
        struct effects all = effects_of_use(each->node->effects, NAME_USES);
        if (each->was_reported ||
            !(effects_matter(all) || all.flags & (SQL_NEEDS_PRIMARY | SQL_TRANSACTION_TIME)))
            continue;
        each->was_reported = true;
        buffer_append(new_names, each->name, strlen(each->name) + 1);
    }
}

static uint32_t add_text(struct buffer *texts, const char *text)
{
    uint32_t at = (uint32_t)buffer_size(texts);
    buffer_append(texts, text, strlen(text) + 1);
    return at;
}

static bool has_effects(const struct node *node)
{
    struct effects all = effects_of_use(node->effects, NAME_USES);
    return all.flags || effects_matter(all);
}

void closure_write_table(struct closure *closure, struct buffer *out)
{
    size_t count = 0, slot_count = 2;
    for (const struct node *node = closure->nodes; node; node = node->hh.next)
        count += has_effects(node);
    while (slot_count < count + count / 2 + 1)
        slot_count *= 2;
    size_t size = sizeof(struct suspects) + slot_count * sizeof(struct suspect);
    struct suspects *table = size <= SUSPECTS_MAX_BYTES ? calloc(1, size) : NULL;
    if (!table) {
        out->failed = true;
        return;
    }
    *table = (struct suspects){ .slot_count = (uint32_t)slot_count,
                                .setting_count = closure->setting_count,
                                .resets = closure->resets };
    struct buffer *texts = &closure->settings;
    for (const struct node *node = closure->nodes; node; node = node->hh.next) {
        if (!has_effects(node))
            continue;
        struct suspect *slot = &table->slots[suspects_slot_for(table, node->key)];
        table->flags |= effects_of_use(node->effects, NAME_USES).flags;
        slot->key = node->key;
        slot->name_at = add_text(texts, node->reason[0] ? node->name : "");
        slot->reason_at = add_text(texts, node->reason);
        memcpy(slot->effects, node->effects, sizeof slot->effects);
    }
    buffer_append(out, table, size);
    buffer_append_span(out, buffer_span(texts));
    out->failed |= closure->failed || closure->codes.failed || texts->failed ||
                   buffer_size(out) > SUSPECTS_MAX_BYTES;
    free(table);
}
