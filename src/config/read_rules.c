#include "config/read_rules.h"

#include "config/settings_table.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>
#include <strings.h>

/* The redirect lists are in the order in which they count. */
enum list { BY_APPLICATION, BY_DATABASE, BY_USER, STATEMENTS, FUNCTIONS, LISTS };

struct rule {
    struct rule *next;
    regex_t pattern;
    struct redirect redirect;
};

struct read_rules {
    struct rule *lists[LISTS];
};

struct compiler {
    struct settings *settings;
    const struct origin *origins;
    struct problems *problems;
    const char *name; /* of the setting at hand */
    enum list list;
};

static void refuse(const struct compiler *compiler, const char *entry, const char *flaw)
{
    struct origin origin = compiler->origins[setting_row(compiler->name)];
    /* A file in which nothing could turn balancing on does not depend on the lists. */
    const struct settings *settings = compiler->settings;
    bool matters =
        settings->load_balance_mode || settings->routes.has_section || settings->routes.user_count;
    problems_add(compiler->problems, matters, origin.file, origin.line,
                 "%s has a bad entry, '%.200s': %s", compiler->name, entry, flaw);
}

static void add_rule(const struct compiler *compiler, const char *pattern, struct redirect redirect)
{
    struct rule *rule = settings_allocate(compiler->settings, sizeof *rule);
    if (!rule)
        return;
    size_t length = strlen(pattern);
    bool is_closed =
        length && pattern[length - 1] == '$' && (length == 1 || pattern[length - 2] != '\\');
    const char *anchored = settings_printf(
        compiler->settings, "%s%s%s", pattern[0] == '^' ? "" : "^", pattern, is_closed ? "" : "$");
    int error = regcomp(&rule->pattern, anchored, REG_EXTENDED | REG_ICASE | REG_NOSUB);
    if (error) {
        char flaw[128];
        regerror(error, &rule->pattern, flaw, sizeof flaw);
        refuse(compiler, pattern, flaw);
        return;
    }
    rule->redirect = redirect;
    struct rule **end = &compiler->settings->read_rules->lists[compiler->list];
    while (*end)
        end = &(*end)->next;
    *end = rule;
}

/* NULL, or what is wrong with it. */
static const char *parse_target(const char *text, struct redirect *redirect)
{
    char *end;
    text += strspn(text, " \t");
    size_t length = strcspn(text, "( \t");
    long number = strtol(text, &end, 10);
    if (length == strlen("primary") && strncasecmp(text, "primary", length) == 0)
        redirect->target = TARGET_PRIMARY;
    else if (length == strlen("standby") && strncasecmp(text, "standby", length) == 0)
        redirect->target = TARGET_STANDBY;
    else if (length == 1 && text[0] == '*')
        redirect->target = TARGET_ANY;
    else if (isdigit((unsigned char)text[0]) && end == text + length && number < MAX_NODES)
        redirect->target = (int)number;
    else
        return "after the colon comes primary, standby or a node's number";

    text += length + strspn(text + length, " \t");
    redirect->ratio = text[0] == '(' ? strtod(text + 1, &end) : 1;
    bool is_share = text[0] == '(' && end > text + 1 && strcmp(end, ")") == 0 &&
                    redirect->ratio >= 0 && redirect->ratio <= 1;
    return !text[0] || is_share ? NULL : "a ratio lies between 0 and 1, as in standby(0.5)";
}

static void add_redirects(struct compiler *compiler, enum list list, const char *name,
                          const struct string_list *entries)
{
    compiler->name = name;
    compiler->list = list;
    for (size_t i = 0; i < entries->count; i++) {
        const char *entry = entries->items[i], *colon = strrchr(entry, ':');
        struct redirect redirect = { 0 };
        const char *flaw = colon ? parse_target(colon + 1, &redirect)
                                 : "write a name, a colon and a target, as in reports:standby";
        while (!flaw && colon > entry && isblank((unsigned char)colon[-1]))
            colon--;
        if (flaw)
            refuse(compiler, entry, flaw);
        else
            add_rule(compiler,
                     settings_printf(compiler->settings, "%.*s", (int)(colon - entry), entry),
                     redirect);
    }
}

/* A semicolon ends a pattern, unless a backslash stands before it. */
static void add_statements(struct compiler *compiler, const char *text)
{
    compiler->name = "primary_routing_query_pattern_list";
    compiler->list = STATEMENTS;
    while (*(text += strspn(text, "; \t"))) {
        struct buffer pattern = { 0 };
        for (; *text && *text != ';'; text++) {
            if (text[0] == '\\' && text[1] && !strchr(";'", text[1]))
                buffer_append_byte(&pattern, (uint8_t)*text);
            text += text[0] == '\\' && text[1];
            buffer_append_byte(&pattern, (uint8_t)*text);
        }
        add_rule(compiler, buffer_text(&pattern), (struct redirect){ 0 });
        compiler->settings->out_of_memory |= pattern.failed;
        buffer_free(&pattern);
    }
}

/* The server matches these against its catalog. Here they are only checked. */
static void add_functions(struct compiler *compiler, const char *name,
                          const struct string_list *entries)
{
    compiler->name = name;
    compiler->list = FUNCTIONS;
    for (size_t i = 0; i < entries->count; i++)
        add_rule(compiler, entries->items[i], (struct redirect){ 0 });
}

static void free_patterns(struct read_rules *rules)
{
    for (size_t i = 0; i < LISTS; i++)
        for (struct rule *rule = rules->lists[i]; rule; rule = rule->next)
            regfree(&rule->pattern);
}

void read_rules_compile(struct settings *settings, const struct origin *origins,
                        struct problems *problems)
{
    struct compiler compiler = { .settings = settings, .origins = origins, .problems = problems };
    if (!(settings->read_rules = settings_allocate(settings, sizeof *settings->read_rules)))
        return;
    settings->free_read_rules = free_patterns;
    add_redirects(&compiler, BY_APPLICATION, "app_name_redirect_preference_list",
                  &settings->app_name_redirect_preference_list);
    add_redirects(&compiler, BY_DATABASE, "database_redirect_preference_list",
                  &settings->database_redirect_preference_list);
    add_redirects(&compiler, BY_USER, "user_redirect_preference_list",
                  &settings->user_redirect_preference_list);
    add_statements(&compiler, settings->primary_routing_query_pattern_list);
    add_functions(&compiler, "write_function_list", &settings->write_function_list);
    add_functions(&compiler, "read_only_function_list", &settings->read_only_function_list);
}

static const struct rule *find(const struct rule *rule, const char *text)
{
    while (rule && regexec(&rule->pattern, text, 0, NULL, 0) == REG_NOMATCH)
        rule = rule->next;
    return rule;
}

/* Whether a driver sends the blanks around a statement, or its semicolon, must not matter. */
bool read_rules_keep_on_primary(const struct read_rules *rules, const char *text)
{
    if (!rules->lists[STATEMENTS])
        return false;
    const char *start = text + strspn(text, " \t\r\n");
    size_t length = strlen(start);
    while (length && strchr("; \t\r\n", start[length - 1]))
        length--;
    char *bare = strndup(start, length);
    bool is_listed = !bare || find(rules->lists[STATEMENTS], bare) ||
                     (text[length] && find(rules->lists[STATEMENTS], text));
    free(bare);
    return is_listed;
}

const struct redirect *read_rules_find_redirect(const struct read_rules *rules, const char *user,
                                                const char *database, const char *application)
{
    const char *names[] = {
        [BY_APPLICATION] = application, [BY_DATABASE] = database, [BY_USER] = user
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        const struct rule *rule = names[i] ? find(rules->lists[i], names[i]) : NULL;
        if (rule)
            return &rule->redirect;
    }
    return NULL;
}
