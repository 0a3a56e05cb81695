#include "console/command.h"

#include <strings.h>

enum token_kind {
    TOKEN_END,
    TOKEN_WORD,
    TOKEN_NAME,
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_EQUALS,
    TOKEN_SEMICOLON,
    TOKEN_OTHER,
};

struct token {
    enum token_kind kind;
    struct span text; /* as it was typed, without the quotes around it */
};

/* Where a rule applies. */
enum dialect { EVERYWHERE, DROVER_ONLY, PGBOUNCER_ONLY };

/*
 * In a pattern, a word matches itself, `~` an equals sign or TO, `$` a value, and `*` all the rest.
 * These become the argument: `?` a word or quoted name, `@` a database, which keeps its case, `#` a
 * number, and a word after `=`. The first rule that matches wins.
 */
static const struct rule {
    const char *pattern[5];
    enum verb verb;
    enum dialect dialect;
} rules[] = {
    { { NULL }, VERB_EMPTY, EVERYWHERE },
    { { "show", "?" }, VERB_PGBOUNCER_SHOW, PGBOUNCER_ONLY },
    { { "select", "?" }, VERB_PGBOUNCER_SHOW, PGBOUNCER_ONLY },
    { { "set", "?", "~", "$" }, VERB_PGBOUNCER_SET, PGBOUNCER_ONLY },
    { { "suspend" }, VERB_SUSPEND, PGBOUNCER_ONLY },
    { { "kill" }, VERB_KILL, PGBOUNCER_ONLY },
    { { "show", "pool_nodes" }, VERB_POOL_NODES, DROVER_ONLY },
    { { "show", "pool_processes" }, VERB_POOL_PROCESSES, DROVER_ONLY },
    { { "show", "pool_pools" }, VERB_POOL_POOLS, DROVER_ONLY },
    { { "show", "pool_status" }, VERB_POOL_STATUS, DROVER_ONLY },
    { { "show", "pool_version" }, VERB_POOL_VERSION, DROVER_ONLY },
    { { "show", "pool_cache" }, VERB_PGPOOL_OTHER, DROVER_ONLY },
    { { "show", "pool_backend_stats" }, VERB_PGPOOL_OTHER, DROVER_ONLY },
    { { "show", "pool_health_check_stats" }, VERB_PGPOOL_OTHER, DROVER_ONLY },
    { { "pgpool", "show", "=all" }, VERB_PGPOOL_SHOW_GROUP, DROVER_ONLY },
    { { "pgpool", "show", "=backend" }, VERB_PGPOOL_SHOW_GROUP, DROVER_ONLY },
    { { "pgpool", "show", "=health_check" }, VERB_PGPOOL_SHOW_GROUP, DROVER_ONLY },
    { { "pgpool", "show", "?" }, VERB_PGPOOL_SHOW, DROVER_ONLY },
    { { "pgpool", "*" }, VERB_PGPOOL_OTHER, DROVER_ONLY },
    { { "show", "databases" }, VERB_SHOW_DATABASES, DROVER_ONLY },
    { { "show", "pools" }, VERB_SHOW_POOLS, DROVER_ONLY },
    { { "show", "clients" }, VERB_SHOW_CLIENTS, DROVER_ONLY },
    { { "show", "backends" }, VERB_SHOW_BACKENDS, DROVER_ONLY },
    { { "show", "suspects" }, VERB_SHOW_SUSPECTS, DROVER_ONLY },
    { { "show", "children" }, VERB_SHOW_CHILDREN, DROVER_ONLY },
    { { "show", "stats" }, VERB_SHOW_STATS, DROVER_ONLY },
    { { "show", "config" }, VERB_SHOW_CONFIG, DROVER_ONLY },
    { { "show", "help" }, VERB_SHOW_HELP, DROVER_ONLY },
    { { "help" }, VERB_SHOW_HELP, DROVER_ONLY },
    { { "reload" }, VERB_RELOAD, EVERYWHERE },
    { { "kill_client", "#" }, VERB_KILL_CLIENT, EVERYWHERE },
    { { "shutdown" }, VERB_SHUTDOWN, EVERYWHERE },
    { { "shutdown", "=wait_for_clients" }, VERB_SHUTDOWN, EVERYWHERE },
    { { "shutdown", "=wait_for_servers" }, VERB_SHUTDOWN, EVERYWHERE },
    { { "pause" }, VERB_PAUSE, EVERYWHERE },
    { { "pause", "@" }, VERB_PAUSE, EVERYWHERE },
    { { "resume" }, VERB_RESUME, EVERYWHERE },
    { { "resume", "@" }, VERB_RESUME, EVERYWHERE },
    { { "reconnect" }, VERB_RECONNECT, EVERYWHERE },
    { { "reconnect", "@" }, VERB_RECONNECT, EVERYWHERE },
    { { "wait_close" }, VERB_WAIT_CLOSE, EVERYWHERE },
    { { "wait_close", "@" }, VERB_WAIT_CLOSE, EVERYWHERE },
    { { "kill", "@" }, VERB_KILL, EVERYWHERE },
    { { "disable" }, VERB_DISABLE, EVERYWHERE },
    { { "disable", "@" }, VERB_DISABLE, EVERYWHERE },
    { { "enable" }, VERB_ENABLE, EVERYWHERE },
    { { "enable", "@" }, VERB_ENABLE, EVERYWHERE },
    { { "detach", "$" }, VERB_DETACH, EVERYWHERE },
    { { "detach", "@", "$" }, VERB_DETACH, EVERYWHERE },
    { { "attach", "$" }, VERB_ATTACH, EVERYWHERE },
    { { "attach", "@", "$" }, VERB_ATTACH, EVERYWHERE },
    { { "begin", "*" }, VERB_BEGIN, EVERYWHERE },
    { { "start", "transaction", "*" }, VERB_BEGIN, EVERYWHERE },
    { { "commit" }, VERB_COMMIT, EVERYWHERE },
    { { "rollback" }, VERB_ROLLBACK, EVERYWHERE },
    { { "set", "*" }, VERB_SET, DROVER_ONLY },
    { { "deallocate", "all" }, VERB_DEALLOCATE_ALL, EVERYWHERE },
    { { "deallocate", "prepare", "all" }, VERB_DEALLOCATE_ALL, EVERYWHERE },
    { { "deallocate", "?" }, VERB_DEALLOCATE, EVERYWHERE },
    { { "deallocate", "prepare", "?" }, VERB_DEALLOCATE, EVERYWHERE },
    { { "discard", "all" }, VERB_DISCARD_ALL, EVERYWHERE },
};

enum { MAX_TOKENS = ARRAY_LENGTH(rules[0].pattern) };

static bool take(struct span *rest, const char *prefix)
{
    size_t size = strlen(prefix);
    if (rest->size < size || memcmp(rest->data, prefix, size) != 0)
        return false;
    *rest = span_after(*rest, size);
    return true;
}

/* False if a comment does not end. */
static bool skip_blanks(struct span *rest)
{
    size_t depth = 0;
    while (rest->size) {
        if (take(rest, "/*")) {
            depth++;
        } else if (depth && take(rest, "*/")) {
            depth--;
        } else if (!depth && take(rest, "--")) {
            while (rest->size && rest->data[0] != '\n' && rest->data[0] != '\r')
                *rest = span_after(*rest, 1);
        } else if (depth || (rest->data[0] && strchr(" \t\n\r\f\v", rest->data[0]))) {
            *rest = span_after(*rest, 1);
        } else {
            break;
        }
    }
    return depth == 0;
}

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_letter(uint8_t byte)
{
    return ((byte | ' ') >= 'a' && (byte | ' ') <= 'z') || byte == '_' || byte >= 0x80;
}

static void read_word(struct span *rest, struct token *token)
{
    size_t size = 0;
    token->kind = TOKEN_NUMBER;
    for (; size < rest->size; size++) {
        uint8_t byte = rest->data[size];
        if (!is_letter(byte) && !is_digit(byte) && byte != '$')
            break;
        if (!is_digit(byte))
            token->kind = TOKEN_WORD;
    }
    token->text = span_of(rest->data, size);
    *rest = span_after(*rest, size);
}

/* The opening quote has been taken. False if there is no closing one. */
static bool read_quoted(struct span *rest, const char *quote, struct token *token)
{
    for (const uint8_t *start = rest->data; rest->size;) {
        token->text = span_of(start, (size_t)(rest->data - start));
        char byte = (char)rest->data[0];
        *rest = span_after(*rest, 1);
        if (byte == *quote && !take(rest, quote))
            return true;
    }
    return false;
}

static bool read_token(struct span *rest, struct token *token)
{
    *token = (struct token){ .kind = TOKEN_OTHER };
    if (!skip_blanks(rest))
        return false;
    if (rest->size == 0) {
        token->kind = TOKEN_END;
    } else if (take(rest, ";")) {
        token->kind = TOKEN_SEMICOLON;
    } else if (take(rest, "=")) {
        token->kind = TOKEN_EQUALS;
    } else if (take(rest, "'")) {
        token->kind = TOKEN_STRING;
        return read_quoted(rest, "'", token);
    } else if (take(rest, "\"")) {
        token->kind = TOKEN_NAME;
        return read_quoted(rest, "\"", token) && token->text.size && token->text.data[0];
    } else if (is_letter(rest->data[0]) || is_digit(rest->data[0])) {
        read_word(rest, token);
    } else {
        *rest = span_after(*rest, 1);
    }
    return true;
}

static bool is_word(const struct token *token, const char *word)
{
    return token->kind == TOKEN_WORD && token->text.size == strlen(word) &&
           strncasecmp((const char *)token->text.data, word, token->text.size) == 0;
}

/* Undoubles quotes, and cuts the text as the server cuts names. False if it had to. */
static bool copy_text(const struct token *token, bool folds_case, char *out, size_t size)
{
    int quote = token->kind == TOKEN_STRING ? '\'' : '"';
    size_t from = 0, to = 0;
    for (; from < token->text.size && to < size - 1; to++) {
        uint8_t byte = token->text.data[from];
        bool folds = folds_case && token->kind == TOKEN_WORD && byte >= 'A' && byte <= 'Z';
        out[to] = (char)(folds ? byte | ' ' : byte);
        from += byte == quote ? 2 : 1;
    }
    out[to] = '\0';
    return from >= token->text.size;
}

static bool applies(const struct rule *rule, enum dialect dialect)
{
    return rule->dialect == EVERYWHERE || rule->dialect == dialect;
}

static bool starts_a_rule(const struct token *token, enum dialect dialect)
{
    for (const struct rule *rule = rules;
         token->kind == TOKEN_WORD && rule < rules + ARRAY_LENGTH(rules); rule++)
        if (rule->pattern[0] && (token->text.data[0] | ' ') == rule->pattern[0][0] &&
            applies(rule, dialect) && is_word(token, rule->pattern[0]))
            return true;
    return false;
}

/*
 * Keeps the first few tokens of the only statement. Other people's SQL is left at its first word,
 * which is why this does not use sql_lexer.h: that reads all that it is fed.
 */
static bool read_statement(struct span rest, enum dialect dialect, struct token tokens[MAX_TOKENS])
{
    bool ended = false;
    struct token token;
    for (size_t count = 0; read_token(&rest, &token);) {
        if (token.kind == TOKEN_END)
            return true;
        if (token.kind == TOKEN_SEMICOLON)
            ended = count > 0;
        else if (ended || (count == 0 && !starts_a_rule(&token, dialect)))
            return false;
        else if (count < MAX_TOKENS)
            tokens[count++] = token;
    }
    return false;
}

static bool fits(const char *part, const struct token *token, bool is_setting)
{
    bool is_name = token->kind == TOKEN_WORD || token->kind == TOKEN_NAME;
    switch (*part) {
    case '?':
        return is_name;
    case '@':
        return is_name || token->kind == TOKEN_NUMBER;
    case '#':
        return token->kind == TOKEN_NUMBER;
    case '$':
        return is_name || token->kind == TOKEN_NUMBER || token->kind == TOKEN_STRING;
    case '~':
        return token->kind == TOKEN_EQUALS || is_word(token, "to");
    default:
        part += *part == '=';
        return is_word(token, part) || (token->kind == TOKEN_NAME && is_setting &&
                                        span_equal(token->text, span_of_text(part)));
    }
}

static bool matches(const struct rule *rule, const struct token *tokens, char *argument,
                    char *value)
{
    size_t at = 0;
    argument[0] = value[0] = '\0';
    for (const char *part; (part = rule->pattern[at]); at++) {
        if (*part == '*')
            return true;
        if (!fits(part, &tokens[at], at > 0 && strcmp(rule->pattern[at - 1], "show") == 0))
            return false;
        if (strchr("?@#=", *part))
            copy_text(&tokens[at], *part != '@', argument, NAME_SIZE);
        else if (*part == '$' && !copy_text(&tokens[at], false, value, COMMAND_VALUE_SIZE))
            return false;
    }
    return tokens[at].kind == TOKEN_END;
}

static enum verb parse(struct span text, enum dialect dialect, char *argument, char *value)
{
    struct token tokens[MAX_TOKENS] = { 0 };
    if (read_statement(text, dialect, tokens))
        for (size_t i = 0; i < ARRAY_LENGTH(rules); i++)
            if (applies(&rules[i], dialect) && matches(&rules[i], tokens, argument, value))
                return rules[i].verb;
    argument[0] = value[0] = '\0';
    return VERB_UNKNOWN;
}

enum verb command_parse_with_value(struct span text, char argument[NAME_SIZE],
                                   char value[COMMAND_VALUE_SIZE])
{
    return parse(text, DROVER_ONLY, argument, value);
}

enum verb command_parse(struct span text, char argument[NAME_SIZE])
{
    char no_value[COMMAND_VALUE_SIZE];
    return command_parse_with_value(text, argument, no_value);
}

enum verb command_parse_pgbouncer(struct span text, char argument[NAME_SIZE],
                                  char value[COMMAND_VALUE_SIZE])
{
    return parse(text, PGBOUNCER_ONLY, argument, value);
}
