#include "sql/sql_split.h"

#include <sys/param.h>

/* The kind of a command */

typedef const char word[SQL_KIND_WORD_SIZE];

struct phrase {
    const char *words, *kind; /* no kind: the words themselves */
};

static const struct phrase verbs[] = {
    { "START", "BEGIN" },
    { "END", "COMMIT" },
    { "ABORT", "ROLLBACK" },
    { "TABLE", "SELECT" },
    { "VALUES", "SELECT" },
    { "ANALYSE", "ANALYZE" },
    { "ROLLBACK TO", NULL },
    { "ROLLBACK WORK TO", "ROLLBACK TO" },
    { "ROLLBACK TRANSACTION TO", "ROLLBACK TO" },
    { "ROLLBACK PREPARED", NULL },
    { "COMMIT PREPARED", NULL },
    { "PREPARE TRANSACTION '", "PREPARE TRANSACTION" },
};

/* The types that are not just their first word. */
static const struct phrase objects[] = {
    { "ACCESS METHOD", NULL },
    { "DEFAULT PRIVILEGES", NULL },
    { "DEFAULT CONVERSION", "CONVERSION" },
    { "EVENT TRIGGER", NULL },
    { "FOREIGN DATA WRAPPER", NULL },
    { "FOREIGN TABLE", NULL },
    { "LARGE OBJECT", NULL },
    { "MATERIALIZED VIEW", NULL },
    { "OPERATOR CLASS", NULL },
    { "OPERATOR FAMILY", NULL },
    { "TEXT SEARCH CONFIGURATION", NULL },
    { "TEXT SEARCH DICTIONARY", NULL },
    { "TEXT SEARCH PARSER", NULL },
    { "TEXT SEARCH TEMPLATE", NULL },
    { "USER MAPPING FOR", "USER MAPPING" },
    { "USER MAPPING IF", "USER MAPPING" },
    { "USER", "ROLE" },
    { "GROUP", "ROLE" },
};

static const struct phrase options_of_objects[] = {
    { "OR", NULL },      { "REPLACE", NULL },    { "GLOBAL", NULL },    { "LOCAL", NULL },
    { "TEMP", NULL },    { "TEMPORARY", NULL },  { "UNLOGGED", NULL },  { "UNIQUE", NULL },
    { "TRUSTED", NULL }, { "PROCEDURAL", NULL }, { "RECURSIVE", NULL }, { "CONSTRAINT", NULL },
};

static bool starts_with(word *words, const char *phrase)
{
    for (;; words++) {
        size_t size = strcspn(phrase, " ");
        if (strlen(*words) != size || memcmp(*words, phrase, size) != 0)
            return false;
        if (!phrase[size])
            return true;
        phrase += size + 1;
    }
}

/* The kind of the first phrase that the words start with, or NULL. */
static const char *find_phrase(word *words, const struct phrase *phrases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (phrases[i].words[0] == words[0][0] && starts_with(words, phrases[i].words))
            return phrases[i].kind ? phrases[i].kind : phrases[i].words;
    return NULL;
}

static const char *object_of(word *words)
{
    word *type = words + 1;
    while (find_phrase(type, options_of_objects, ARRAY_LENGTH(options_of_objects)))
        type++;
    const char *known = find_phrase(type, objects, ARRAY_LENGTH(objects));
    return known ? known : *type;
}

static void name_kind(struct sql_split *split)
{
    word *words = (word *)split->at.words;
    const char *verb = find_phrase(words, verbs, ARRAY_LENGTH(verbs)), *object = "";
    if (starts_with(words, "CREATE") || starts_with(words, "ALTER") || starts_with(words, "DROP"))
        object = object_of(words);
    char *end = stpcpy(split->kind, verb ? verb : words[0]);
    if (object[0])
        stpcpy(stpcpy(end, " "), object);
}

/* Its end */

static void collect_word(struct sql_split_position *at, const struct sql_token *token)
{
    char *next = at->words[at->word_count];
    if (token->type == SQL_TOKEN_STRING && at->word_count == 2)
        next[0] = '\''; /* it tells PREPARE TRANSACTION from a statement of that name */
    bool fits = token->type == SQL_TOKEN_WORD && token->length < SQL_KIND_WORD_SIZE;
    for (size_t i = 0; fits && i < token->length; i++) {
        char letter = token->text[i];
        next[i] = (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
    }
    at->has_all_words = !fits || ++at->word_count == SQL_KIND_WORDS;
}

static bool is_word(const struct sql_token *token, const char *text)
{
    return token->type == SQL_TOKEN_WORD && strcmp(token->text, text) == 0;
}

static bool defines_routine(const struct sql_split_position *at)
{
    const char *object = starts_with(at->words, "CREATE") ? object_of(at->words) : "";
    return strcmp(object, "FUNCTION") == 0 || strcmp(object, "PROCEDURE") == 0;
}

/* Each statement of such a body ends with a semicolon, so the END of a CASE is told from its own.
 */
static void follow_body(struct sql_split_position *at, const struct sql_token *token, char symbol)
{
    bool opens = !at->in_body && at->after_begin && is_word(token, "atomic") && defines_routine(at);
    at->in_body = opens || (at->in_body && !(at->may_end_body && is_word(token, "end")));
    at->may_end_body = opens || symbol == ';';
    at->after_begin = at->depth == 0 && is_word(token, "begin");
}

static void on_token(struct sql_lexer *lexer, const struct sql_token *token)
{
    struct sql_split_position *at = lexer->owner;
    char symbol = token->type == SQL_TOKEN_SYMBOL ? token->text[0] : '\0';
    if (symbol == ';' && at->depth == 0 && !at->in_body) {
        at->is_ended = true;
        return;
    }
    at->is_started = true;
    if (!at->has_all_words && (symbol != '(' || at->word_count > 0))
        collect_word(at, token);
    follow_body(at, token, symbol);
    if (symbol == '(')
        at->depth++;
    else if (symbol == ')' && at->depth > 0)
        at->depth--;
}

void sql_split_init(struct sql_split *split, struct span text,
                    const struct sql_scan_options *options)
{
    split->rest = text;
    split->mask = (struct sql_mask){ 0 };
    sql_lexer_init(&split->lexer, options->encoding, options->backslash_escapes, on_token,
                   &split->at);
}

/* Up to the next semicolon at most, since the lexer does not say where a token is. */
static void feed_piece(struct sql_split *split)
{
    uint8_t masked[512];
    bool masks = sql_encoding_needs_masking(split->lexer.encoding);
    struct span piece = split->rest;
    if (masks)
        piece.size = MIN(piece.size, sizeof masked - 1);
    const uint8_t *semicolon = memchr(piece.data, ';', piece.size);
    if (semicolon)
        piece.size = (size_t)(semicolon - piece.data) + 1;
    split->rest = span_after(split->rest, piece.size);
    split->command.size += piece.size;
    if (masks)
        piece = span_of(masked,
                        sql_mask_characters(&split->mask, split->lexer.encoding, piece, masked));
    sql_lexer_feed(&split->lexer, piece);
}

bool sql_split_next(struct sql_split *split)
{
    while (split->rest.size) {
        split->at = (struct sql_split_position){ 0 };
        split->command = span_of(split->rest.data, 0);
        while (split->rest.size && !split->at.is_ended)
            feed_piece(split);
        if (!split->at.is_ended)
            sql_lexer_finish(&split->lexer);
        if (split->at.is_started) {
            name_kind(split);
            return true;
        }
    }
    return false;
}

/*
 * The options matter only from the first backslash or byte beyond ASCII, and no encoding hides a
 * comment's marks in a character. So they matter only if another command could begin after that.
 */
bool sql_split_depends_on_options(struct span text)
{
    size_t at = 0;
    while (text.size && strchr("; \t\r\n", text.data[text.size - 1]))
        text.size--;
    while (at < text.size && text.data[at] != '\\' && text.data[at] < 0x80)
        at++;
    return at < text.size && memchr(text.data + at, ';', text.size - at);
}
