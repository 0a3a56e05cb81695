#include "sql/sql_access.h"

#include <stdlib.h>
#include <strings.h>

/* What the next token is expected to be. */
enum state {
    AT_VERB,
    IN_QUERY,
    IN_MODES, /* of a transaction */
    IN_ENDING,
    AT_SCOPE, /* of a SET */
    AT_NAME,
    AFTER_NAME,
    IN_VALUE,
};

/* How far a call of current_setting or set_config has got. */
enum call { NO_CALL, AT_PARENTHESIS, AT_ARGUMENT, AFTER_ARGUMENT };

struct access_scan {
    struct sql_lexer lexer;
    const struct sql_access_listener *listener;
    uint32_t access;
    bool is_routine, call_sets, after_dot, after_for, after_read;
    enum state state;
    enum call call;
    char name[SQL_MAX_TEXT + 1];
};

/* Each word of `list` follows a blank. */
static bool is_listed(const char *word, const char *list)
{
    size_t length = strlen(word);
    for (const char *at = list; length && (at = strstr(at, word)); at++)
        if (at[-1] == ' ' && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

static bool is_word(const struct sql_token *token, const char *list)
{
    return token->type == SQL_TOKEN_WORD && is_listed(token->text, list);
}

static bool is_symbol(const struct sql_token *token, char symbol)
{
    return token->type == SQL_TOKEN_SYMBOL && token->text[0] == symbol;
}

static void doubt_unless(struct access_scan *scan, bool is_fine)
{
    scan->access |= is_fine ? 0 : ACCESS_NEEDS_PRIMARY;
}

static void note_setting(struct access_scan *scan, const char *name, uint16_t parameter)
{
    scan->access |= ACCESS_SETS;
    doubt_unless(scan, !scan->is_routine);
    if (scan->listener)
        scan->listener->sets(scan->listener->context, name, parameter);
}

/* Any other setting may differ between the nodes. */
static bool is_same_everywhere(const char *name)
{
    char folded[SQL_MAX_TEXT + 1] = "";
    for (size_t i = 0; name[i]; i++)
        folded[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] | ' ' : name[i]);
    return strchr(name, '.') || is_listed(folded, SQL_RESULT_SETTINGS);
}

/* The name must be one literal or parameter, and the whole argument. */
static void see_call(struct access_scan *scan, const struct sql_token *token)
{
    bool is_literal = token->type == SQL_TOKEN_STRING && !token->inexact;
    if (scan->call == AT_PARENTHESIS)
        doubt_unless(scan, is_symbol(token, '('));
    else if (scan->call == AFTER_ARGUMENT)
        doubt_unless(scan, is_symbol(token, ',') || is_symbol(token, ')') ||
                               (is_symbol(token, ':') && !scan->call_sets));
    else if (!scan->call_sets)
        doubt_unless(scan, is_literal && is_same_everywhere(token->text));
    else if (is_literal)
        note_setting(scan, token->text, 0);
    else if (token->type == SQL_TOKEN_PARAMETER && token->length < 5)
        note_setting(scan, "", (uint16_t)strtoul(token->text, NULL, 10));
    else
        doubt_unless(scan, false);
    scan->call = scan->call == AFTER_ARGUMENT ? NO_CALL : scan->call + 1;
}

/* The server turns these into a time when it parses the statement. */
static bool is_relative_time(const struct sql_token *token)
{
    static const char *const words[] = { "now", "today", "tomorrow", "yesterday" };
    const char *text = token->text + strspn(token->text, " ");
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        if (strncasecmp(text, words[i], strlen(words[i])) == 0 &&
            strchr(" ", text[strlen(words[i])]))
            return true;
    return false;
}

static void see_query(struct access_scan *scan, const struct sql_token *token)
{
    const char *text = token->text;
    if (scan->call != NO_CALL)
        see_call(scan, token);
    if (token->type == SQL_TOKEN_STRING)
        doubt_unless(scan, !is_relative_time(token));
    if (token->type != SQL_TOKEN_WORD && token->type != SQL_TOKEN_QUOTED_NAME)
        return;

    if (strcmp(text, "current_setting") == 0 || strcmp(text, "set_config") == 0) {
        scan->call = AT_PARENTHESIS;
        scan->call_sets = text[0] == 's';
    } else if (is_listed(text, " now transaction_timestamp current_timestamp current_date"
                               " current_time localtime localtimestamp")) {
        scan->access |= ACCESS_TIME;
    } else if (is_listed(text, " cmin cmax")) { /* which are not in the WAL */
        doubt_unless(scan, false);
    } else if (!scan->after_dot) {
        doubt_unless(scan, !is_word(token, " insert update delete merge execute uescape") &&
                               !(scan->after_for && is_word(token, " share key no")) &&
                               (scan->is_routine || !is_word(token, " into")));
    }
}

static void see_verb(struct access_scan *scan, const struct sql_token *token)
{
    uint32_t access = 0;
    if (is_symbol(token, '(') || is_word(token, " select with values table")) {
        access = ACCESS_READS;
        scan->state = IN_QUERY;
    } else if (is_word(token, " begin start")) {
        access = ACCESS_BEGINS;
        scan->state = IN_MODES;
    } else if (is_word(token, " commit end rollback abort")) {
        access = ACCESS_ENDS;
        scan->state = IN_ENDING;
    } else {
        access = is_word(token, " set") ? ACCESS_SETS : ACCESS_NEEDS_PRIMARY;
        scan->state = access == ACCESS_SETS ? AT_SCOPE : IN_VALUE;
        scan->name[0] = '\0';
    }
    scan->access = sql_access_join(scan->access, access);
}

static void append_to_name(struct access_scan *scan, const struct sql_token *token)
{
    size_t length = strlen(scan->name);
    doubt_unless(scan, !token->inexact && length + token->length < sizeof scan->name);
    if (length + token->length < sizeof scan->name)
        memcpy(scan->name + length, token->text, token->length + 1);
}

static void see_set(struct access_scan *scan, const struct sql_token *token)
{
    if (scan->state == AT_SCOPE && is_word(token, " local session")) {
        scan->state = AT_NAME;
    } else if (!scan->name[0] && is_word(token, " transaction")) {
        scan->state = IN_MODES;
    } else if (scan->state != AFTER_NAME || is_symbol(token, '.')) {
        /* A leading dot follows a name that was taken for a scope. */
        doubt_unless(scan, scan->name[0] || !is_symbol(token, '.'));
        append_to_name(scan, token);
        scan->state = is_symbol(token, '.') ? AT_NAME : AFTER_NAME;
    } else {
        bool is_zone = strcmp(scan->name, "time") == 0;
        doubt_unless(scan, is_symbol(token, '=') || is_word(token, " to") || is_zone ||
                               strcmp(scan->name, "role") == 0);
        note_setting(scan, is_zone ? "timezone" : scan->name, 0);
        scan->state = IN_VALUE;
    }
}

static void see_statement(struct access_scan *scan, const struct sql_token *token)
{
    switch (scan->state) {
    case AT_VERB:
        see_verb(scan, token);
        break;
    case IN_QUERY:
        see_query(scan, token);
        break;
    case IN_MODES:
        doubt_unless(scan, !is_word(token, " write snapshot serializable"));
        scan->access |= scan->after_read && is_word(token, " only") ? ACCESS_READ_ONLY : 0;
        break;
    case IN_ENDING:
        doubt_unless(scan, is_word(token, " work transaction"));
        break;
    case IN_VALUE:
        break;
    default:
        see_set(scan, token);
        break;
    }
}

/* An assignment may start with any word, so it is the commands that must be listed. */
static void see_routine(struct access_scan *scan, const struct sql_token *token)
{
    doubt_unless(scan, scan->state != AT_VERB ||
                           !is_word(token, " abort alter analyse analyze call checkpoint close"
                                           " cluster comment commit copy create deallocate discard"
                                           " do drop explain fetch grant import listen load lock"
                                           " move notify open prepare reassign refresh reindex"
                                           " release reset revoke rollback savepoint security set"
                                           " show start truncate unlisten vacuum"));
    see_query(scan, token);
    scan->state = is_word(token, " begin then else loop") ? AT_VERB : IN_QUERY;
}

static void on_token(struct sql_lexer *lexer, const struct sql_token *token)
{
    struct access_scan *scan = lexer->owner;
    if (is_symbol(token, ';')) {
        doubt_unless(scan, scan->call == NO_CALL);
        scan->state = AT_VERB;
    } else if (scan->is_routine) {
        see_routine(scan, token);
    } else {
        see_statement(scan, token);
    }
    scan->after_dot = is_symbol(token, '.');
    scan->after_for = token->type == SQL_TOKEN_WORD && strcmp(token->text, "for") == 0;
    scan->after_read = token->type == SQL_TOKEN_WORD && strcmp(token->text, "read") == 0;
}

static uint32_t run(struct access_scan *scan, struct span text,
                    const struct sql_scan_options *options)
{
    sql_lexer_init(&scan->lexer, options->encoding, options->backslash_escapes, on_token, scan);
    sql_lexer_feed(&scan->lexer, text);
    sql_lexer_finish(&scan->lexer);
    doubt_unless(scan, !scan->lexer.lost && scan->call == NO_CALL);
    return scan->access;
}

/* pgpool-II's users mark statements so. */
static bool has_hint(struct span text)
{
    static const char hint[] = "/*NO LOAD BALANCE*/";
    for (const uint8_t *at; text.size && (at = memchr(text.data, '/', text.size));) {
        text = span_after(text, (size_t)(at - text.data));
        if (text.size >= strlen(hint) && strncasecmp((const char *)at, hint, strlen(hint)) == 0)
            return true;
        text = span_after(text, 1);
    }
    return false;
}

uint32_t sql_access_of_text(struct span text, const struct sql_scan_options *options,
                            const struct sql_access_listener *listener)
{
    struct access_scan scan = { .listener = listener };
    if (!sql_encoding_needs_masking(options->encoding))
        return run(&scan, text, options) | (has_hint(text) ? ACCESS_NEEDS_PRIMARY : 0);

    struct sql_mask mask = { 0 };
    uint8_t *masked = malloc(text.size + 1);
    if (!masked)
        return ACCESS_NEEDS_PRIMARY;
    text = span_of(masked, sql_mask_characters(&mask, options->encoding, text, masked));
    uint32_t access = run(&scan, text, options) | (has_hint(text) ? ACCESS_NEEDS_PRIMARY : 0);
    free(masked);
    return access;
}

uint32_t sql_access_of_routine(struct span body)
{
    static const struct sql_scan_options in_server_encoding = { SQL_ENCODING_ASCII_SAFE, false };
    struct access_scan scan = { .is_routine = true };
    return run(&scan, body, &in_server_encoding) & (ACCESS_NEEDS_PRIMARY | ACCESS_TIME);
}
