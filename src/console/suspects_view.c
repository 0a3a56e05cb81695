/* suspects_view.c - SHOW SUSPECTS: what has been read from each database's catalog. */
#include "catalog/catalog.h"
#include "console/view.h"

static void answer_list(struct answer *answer, struct buffer *list)
{
    if (buffer_size(list))
        answer_text(answer, buffer_text(list) + 1);
    else
        answer_null(answer);
    buffer_free(list);
}

static void answer_effects(struct answer *answer, const struct suspects *suspects,
                           struct effects effects)
{
    static const struct {
        uint32_t flags;
        const char *name;
    } kinds[] = {
        { SQL_SETTINGS | SQL_CUSTOM | SQL_RESETS, "settings" },
        { SQL_PREPARE, "prepare" },
        { SQL_LISTEN, "listen" },
        { SQL_ADVISORY, "advisory_lock" },
        { SQL_TEMP, "temporary_object" },
        { SQL_HOLD, "held_cursor" },
        { SQL_RELEASES, "release" },
        { SQL_LASTVAL, "lastval" },
        { SQL_CREATES | SQL_DEFINES | SQL_DEFINES_CODE | SQL_LOGINS, "ddl" },
        { SQL_OPAQUE, "opaque" },
        { SQL_LOAD, "load" },
        { SQL_SEED, "setseed" },
        { SQL_DOUBT, "unknown_state" },
    };
    struct buffer list = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
        if (effects.flags & kinds[i].flags)
            buffer_printf(&list, ",%s", kinds[i].name);
    answer_list(answer, &list);
    struct setting_cursor cursor = { 0 };
    for (const char *name; (name = suspects_next_setting(suspects, effects.settings, &cursor));)
        buffer_printf(&list, ",%s", name_show(name).text);
    answer_list(answer, &list);
}

/* The catalog's names are in the database's encoding, which need not be the console's. */
static void answer_reason(struct answer *answer, const char *reason)
{
    static const char through[] = "through ";
    struct buffer text = { 0 };
    if (strncmp(reason, through, sizeof through - 1) == 0)
        buffer_printf(&text, "%s%s", through, name_show(reason + sizeof through - 1).text);
    else
        buffer_append_text(&text, reason);
    answer_text(answer, buffer_text(&text));
    buffer_free(&text);
}

static void fill_database(struct answer *answer, const char *database,
                          const struct suspects *suspects)
{
    for (uint32_t i = 0; suspects && i < suspects->slot_count; i++) {
        const struct suspect *suspect = &suspects->slots[i];
        struct effects effects = effects_of_use(suspect->effects, NAME_USES);
        const char *name = suspects_text(suspects, suspect->name_at),
                   *reason = suspects_text(suspects, suspect->reason_at),
                   *word = strchr(reason, ' ');
        bool is_array_type = name[0] == '_' && word && strcmp(name + 1, word + 1) == 0;
        if (!(effects.flags & SQL_EFFECTS) || suspect->key == KEY_OF_ANY_NAME || is_array_type)
            continue;
        bool needs_write = !(effects_of_use(suspect->effects, NAME_IS_OBJECT).flags & SQL_EFFECTS);
        answer_name(answer, database);
        answer_name(answer, name);
        answer_text(answer, needs_write ? "write" : "any");
        answer_effects(answer, suspects, effects);
        answer_reason(answer, reason);
    }
}

static void fill_suspects(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->pool_count; i++) {
        const char *database = snapshot->pools[i].name.database;
        size_t first = 0;
        while (strcmp(snapshot->pools[first].name.database, database) != 0)
            first++;
        if (first < i)
            continue;
        struct pool_key key = pool_key_for(question->process->settings,
                                           snapshot->pools[i].name.user, database, false);
        struct pool_settings settings = pool_settings_resolve(question->process->settings, &key);
        struct catalog catalog = { 0 };
        catalog_configure(&catalog, question->process,
                          route_entry_dbname(
                              settings_find_route(question->process->settings, database), database),
                          &settings);
        catalog_catch_up(&catalog);
        if (!catalog.suspects) {
            catalog_set_apart(&catalog);
            catalog_catch_up(&catalog);
        }
        fill_database(answer, database, suspects_of(catalog.suspects));
        catalog_clear(&catalog);
    }
}

const struct view suspects_view = {
    fill_suspects,
    { TEXT("database"), TEXT("name"), TEXT("use"), TEXT("effects"), TEXT("settings"),
      TEXT("reason") },
};
