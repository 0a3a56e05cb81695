#include "config/hba_index.h"

#include "parse/hba_fields.h"

#include <assert.h>
#include <stdlib.h>

enum { RULES_PER_BLOCK = 64 };

enum hba_key {
    BY_USER,
    BY_DATABASE,
    BY_NETWORK,
    BY_ANY_USER,
    BY_ANY_DATABASE,
    BY_SAME_AS_USER,
    BY_REPLICATION
};

static const struct span no_name;

struct hba_entry {
    struct span name;
    uint32_t key, block;
    uint64_t rules; /* a bit for each of that block */
};

static int compare_entries(const void *a, const void *b)
{
    const struct hba_entry *left = a, *right = b;
    if (left->key != right->key)
        return left->key < right->key ? -1 : 1;
    if (left->name.size != right->name.size)
        return left->name.size < right->name.size ? -1 : 1;
    int order = left->name.size ? memcmp(left->name.data, right->name.data, left->name.size) : 0;
    return order ? order : (left->block > right->block) - (left->block < right->block);
}

static void add(struct buffer *entries, enum hba_key key, struct span name, uint32_t rule)
{
    struct hba_entry entry = { name, key, rule / RULES_PER_BLOCK,
                               UINT64_C(1) << rule % RULES_PER_BLOCK };
    buffer_append(entries, &entry, sizeof entry);
}

static void add_users(struct buffer *entries, struct span words, uint32_t rule)
{
    for (struct hba_word word; hba_next_word(&words, &word);) {
        if (hba_word_is(word, "all"))
            add(entries, BY_ANY_USER, no_name, rule);
        else if (!hba_word_is_group(word, false))
            add(entries, BY_USER, span_of_text(word.text), rule);
    }
}

static void add_databases(struct hba_index *index, struct span words, uint32_t rule)
{
    struct buffer *entries = &index->entries;
    for (struct hba_word word; hba_next_word(&words, &word);) {
        if (hba_word_is(word, "all"))
            add(entries, BY_ANY_DATABASE, no_name, rule);
        else if (hba_word_is(word, "sameuser"))
            add(entries, BY_SAME_AS_USER, no_name, rule);
        else if (!hba_word_is_group(word, true) &&
                 !(index->keeps_replication_apart && hba_word_is(word, "replication")))
            add(entries, BY_DATABASE, span_of_text(word.text), rule);
        if (hba_word_is(word, "replication"))
            add(entries, BY_REPLICATION, no_name, rule);
    }
}

/* Returns how many are left. */
static size_t sort_and_merge(struct hba_entry *entries, size_t count)
{
    size_t kept = 0;
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && compare_entries(&entries[kept - 1], &entries[i]) == 0)
            entries[kept - 1].rules |= entries[i].rules;
        else
            entries[kept++] = entries[i];
    }
    return kept;
}

void hba_index_add(struct hba_index *index, struct span users, struct span databases,
                   struct span network)
{
    assert(index->entry_count == 0); /* not finished */
    uint32_t rule = index->rule_count++;
    add_users(&index->entries, users, rule);
    add_databases(index, databases, rule);
    add(&index->entries, BY_NETWORK, network, rule);
}

bool hba_index_finish(struct hba_index *index)
{
    struct buffer *entries = &index->entries;
    if (entries->data)
        index->entry_count =
            sort_and_merge((void *)entries->data, buffer_size(entries) / sizeof(struct hba_entry));
    return !entries->failed;
}

static const struct hba_entry *first_not_before(const struct hba_index *index,
                                                struct hba_entry wanted)
{
    const struct hba_entry *first = (const void *)index->entries.data;
    for (size_t count = index->entry_count; count > 0;) {
        size_t half = count / 2;
        bool is_later = compare_entries(&wanted, first + half) > 0;
        first += is_later ? half + 1 : 0;
        count = is_later ? count - half - 1 : half;
    }
    return first;
}

static struct hba_run run_of(const struct hba_index *index, enum hba_key key, struct span name)
{
    struct hba_entry first = { name, key, 0, 0 }, past_last = { name, key, UINT32_MAX, 0 };
    return (struct hba_run){ first_not_before(index, first), first_not_before(index, past_last) };
}

struct hba_search hba_search_begin(const struct hba_index *index, const char *user_name,
                                   const char *database_name, struct span address)
{
    struct span user = span_of_text(user_name);
    struct span database = span_of_text(database_name ? database_name : "replication");
    struct hba_search search = {
        .users = { run_of(index, BY_USER, user), run_of(index, BY_ANY_USER, no_name) },
        .databases = { run_of(index, BY_DATABASE, database),
                       run_of(index, BY_ANY_DATABASE, no_name) },
        .network_count = address.size + 1,
        .block_count = (index->rule_count + RULES_PER_BLOCK - 1) / RULES_PER_BLOCK,
    };
    if (span_equal(user, database))
        search.databases[2] = run_of(index, BY_SAME_AS_USER, no_name);
    if (!database_name && index->keeps_replication_apart)
        memset(search.databases, 0, sizeof search.databases);
    if (!database_name)
        search.databases[3] = run_of(index, BY_REPLICATION, no_name);
    assert(search.network_count <= ARRAY_LENGTH(search.networks));
    for (size_t size = 0; size <= address.size; size++)
        search.networks[size] = run_of(index, BY_NETWORK, span_of(address.data, size));
    return search;
}

/* The rules of `block` that are in any of the runs. Blocks are taken in order. */
static uint64_t take_block(struct hba_run *runs, size_t count, uint32_t block)
{
    uint64_t rules = 0;
    for (struct hba_run *run = runs; run < runs + count; run++)
        if (run->at != run->end && run->at->block == block)
            rules |= run->at++->rules;
    return rules;
}

bool hba_search_next(struct hba_search *search, size_t *rule)
{
    while (!search->found && search->next_block < search->block_count) {
        uint32_t block = search->next_block++;
        search->found = take_block(search->users, ARRAY_LENGTH(search->users), block) &
                        take_block(search->databases, ARRAY_LENGTH(search->databases), block) &
                        take_block(search->networks, search->network_count, block);
    }
    if (!search->found)
        return false;
    *rule =
        (size_t)(search->next_block - 1) * RULES_PER_BLOCK + (size_t)__builtin_ctzll(search->found);
    search->found &= search->found - 1;
    return true;
}
