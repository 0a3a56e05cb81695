#include "console/command.h"

enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_NAME, TOKEN_NUMBER, TOKEN_SEMICOLON, TOKEN_OTHER };

struct token {
    enum token_kind kind;
    char text[NAME_SIZE]; /* cut, as the server cuts names */
};

/*
 * In a pattern, a word matches itself; `?` any word or quoted name and `#` a number, which become
 * the argument, as does a word after `=`; and `*` all the rest. The first that matches wins.
 */
static const struct rule {
    const char *pattern[4];
    enum verb verb;
} rules[] = {
    { { NULL }, VERB_EMPTY },
    { { "show", "pool_nodes" }, VERB_POOL_NODES },
    { { "show", "pool_processes" }, VERB_POOL_PROCESSES },
    { { "show", "pool_pools" }, VERB_POOL_POOLS },
    { { "show", "pool_status" }, VERB_POOL_STATUS },
    { { "show", "pool_version" }, VERB_POOL_VERSION },
    { { "show", "pool_cache" }, VERB_PGPOOL_OTHER },
    { { "show", "pool_backend_stats" }, VERB_PGPOOL_OTHER },
    { { "show", "pool_health_check_stats" }, VERB_PGPOOL_OTHER },
    { { "pgpool", "show", "=all" }, VERB_PGPOOL_SHOW_GROUP },
    { { "pgpool", "show", "=backend" }, VERB_PGPOOL_SHOW_GROUP },
    { { "pgpool", "show", "=health_check" }, VERB_PGPOOL_SHOW_GROUP },
    { { "pgpool", "show", "?" }, VERB_PGPOOL_SHOW },
    { { "pgpool", "*" }, VERB_PGPOOL_OTHER },
    { { "show", "pools" }, VERB_SHOW_POOLS },
    { { "show", "clients" }, VERB_SHOW_CLIENTS },
    { { "show", "backends" }, VERB_SHOW_BACKENDS },
    { { "show", "suspects" }, VERB_SHOW_SUSPECTS },
    { { "show", "children" }, VERB_SHOW_CHILDREN },
    { { "show", "stats" }, VERB_SHOW_STATS },
    { { "show", "config" }, VERB_SHOW_CONFIG },
    { { "show", "help" }, VERB_SHOW_HELP },
    { { "help" }, VERB_SHOW_HELP },
    { { "reload" }, VERB_RELOAD },
    { { "reconnect" }, VERB_RECONNECT },
    { { "kill_client", "#" }, VERB_KILL_CLIENT },
    { { "pause" }, VERB_PAUSE },
    { { "resume" }, VERB_RESUME },
    { { "begin", "*" }, VERB_BEGIN },
    { { "start", "transaction", "*" }, VERB_BEGIN },
    { { "commit" }, VERB_COMMIT },
    { { "rollback" }, VERB_ROLLBACK },
    { { "set", "*" }, VERB_SET },
    { { "deallocate", "all" }, VERB_DEALLOCATE_ALL },
    { { "deallocate", "prepare", "all" }, VERB_DEALLOCATE_ALL },
    { { "deallocate", "?" }, VERB_DEALLOCATE },
    { { "deallocate", "prepare", "?" }, VERB_DEALLOCATE },
    { { "discard", "all" }, VERB_DISCARD_ALL },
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
        if (size < NAME_SIZE - 1)
            token->text[size] = (char)(byte >= 'A' && byte <= 'Z' ? byte | ' ' : byte);
    }
    *rest = span_after(*rest, size);
}

/* The opening quote has been taken. False if there is no closing one. */
static bool read_quoted(struct span *rest, const char *quote, struct token *token)
{
    for (size_t size = 0; rest->size; size++) {
        char byte = (char)rest->data[0];
        *rest = span_after(*rest, 1);
        if (byte == *quote && !take(rest, quote))
            return true;
        if (size < NAME_SIZE - 1)
            token->text[size] = byte;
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
    } else if (take(rest, "'")) {
        return read_quoted(rest, "'", token);
    } else if (take(rest, "\"")) {
        token->kind = TOKEN_NAME;
        return read_quoted(rest, "\"", token) && token->text[0];
    } else if (is_letter(rest->data[0]) || is_digit(rest->data[0])) {
        read_word(rest, token);
    } else {
        *rest = span_after(*rest, 1);
    }
    return true;
}

static bool starts_a_rule(const struct token *token)
{
    for (size_t i = 0; token->kind == TOKEN_WORD && i < ARRAY_LENGTH(rules); i++)
        if (rules[i].pattern[0] && strcmp(rules[i].pattern[0], token->text) == 0)
            return true;
    return false;
}

/*
 * Keeps the first few tokens of the only statement. Other people's SQL is left at its first word,
 * which is why this does not use sql_lexer.h: that reads all that it is fed.
 */
static bool read_statement(struct span rest, struct token tokens[MAX_TOKENS])
{
    bool ended = false;
    struct token token;
    for (size_t count = 0; read_token(&rest, &token);) {
        if (token.kind == TOKEN_END)
            return true;
        if (token.kind == TOKEN_SEMICOLON)
            ended = count > 0;
        else if (ended || (count == 0 && !starts_a_rule(&token)))
            return false;
        else if (count < MAX_TOKENS)
            tokens[count++] = token;
    }
    return false;
}

static bool fits(const char *part, const struct token *token, bool is_setting)
{
    if (*part == '?')
        return token->kind == TOKEN_WORD || token->kind == TOKEN_NAME;
    if (*part == '#')
        return token->kind == TOKEN_NUMBER;
    return (token->kind == TOKEN_WORD || (token->kind == TOKEN_NAME && is_setting)) &&
           strcmp(part + (*part == '='), token->text) == 0;
}

static bool matches(const struct rule *rule, const struct token *tokens, char *argument)
{
    size_t at = 0;
    argument[0] = '\0';
    for (const char *part; (part = rule->pattern[at]); at++) {
        if (*part == '*')
            return true;
        if (!fits(part, &tokens[at], at > 0 && strcmp(rule->pattern[at - 1], "show") == 0))
            return false;
        if (strchr("?#=", *part))
            memcpy(argument, tokens[at].text, NAME_SIZE);
    }
    return tokens[at].kind == TOKEN_END;
}

enum verb command_parse(struct span text, char argument[NAME_SIZE])
{
    struct token tokens[MAX_TOKENS] = { 0 };
    if (read_statement(text, tokens))
        for (size_t i = 0; i < ARRAY_LENGTH(rules); i++)
            if (matches(&rules[i], tokens, argument))
                return rules[i].verb;
    argument[0] = '\0';
    return VERB_UNKNOWN;
}
