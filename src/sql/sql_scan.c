/* Joins a lexer to a classifier, and stacks more such pairs on the strings that are code. */
#include "sql/sql_scan.h"

#include <assert.h>

static void add_to_fingerprint(uint64_t *fingerprint, const struct sql_token *token, uint32_t hash)
{
    bool is_literal = token->type == SQL_TOKEN_STRING || token->type == SQL_TOKEN_NUMBER;
    uint64_t mixed = (*fingerprint ^ (is_literal ? 1 : hash)) * 0x9E3779B97F4A7C15U;
    *fingerprint = mixed ^ mixed >> 32;
}

static uint32_t hash_of(const struct sql_token *token)
{
    return token->type == SQL_TOKEN_STRING || token->type == SQL_TOKEN_NUMBER
               ? 0
               : sql_word_hash(token->text, token->length);
}

static void on_token_in_body(struct sql_lexer *lexer, const struct sql_token *token)
{
    struct sql_level *level = lexer->owner;
    if (token->type == SQL_TOKEN_STRING && lexer->inner)
        sql_classifier_finish(&level[1].classifier);
    sql_classify(&level->classifier, token, hash_of(token));
    if (lexer->lost)
        sql_flag(&level->classifier, SQL_DOUBT | SQL_UNREADABLE);
}

static void open_inner_levels(struct sql_scan *scan)
{
    for (unsigned i = 1; i < SQL_SCAN_LEVELS; i++) {
        struct sql_level *level = &scan->levels[i];
        sql_lexer_init(&level->lexer, scan->options.encoding, scan->options.backslash_escapes,
                       on_token_in_body, level);
        sql_classifier_init(&level->classifier, &scan->findings, i);
        scan->levels[i - 1].lexer.inner = &level->lexer;
    }
}

static void on_token(struct sql_lexer *lexer, const struct sql_token *token)
{
    struct sql_scan *scan = lexer->owner;
    struct sql_classifier *classifier = &scan->levels[0].classifier;
    uint32_t hash = hash_of(token);
    if (token->type == SQL_TOKEN_STRING && lexer->inner)
        sql_classifier_finish(&scan->levels[1].classifier);
    add_to_fingerprint(&scan->findings.result.fingerprint, token, hash);
    sql_classify(classifier, token, hash);

    if (classifier->statement.verb != KW_DO && !classifier->statement.defines_routine)
        lexer->inner = NULL;
    else if (!lexer->inner)
        open_inner_levels(scan);
}

void sql_scan_init(struct sql_scan *scan, const struct sql_scan_options *options)
{
    scan->options = *options;
    scan->mask = (struct sql_mask){ 0 };
    scan->findings = (struct sql_findings){ .encoding = options->encoding };
    sql_lexer_init(&scan->levels[0].lexer, options->encoding, options->backslash_escapes, on_token,
                   scan);
    sql_classifier_init(&scan->levels[0].classifier, &scan->findings, 0);
}

void sql_scan_feed(struct sql_scan *scan, struct span chunk)
{
    struct sql_lexer *lexer = &scan->levels[0].lexer;
    assert(lexer->owner == scan); /* it has not moved */
    if (!sql_encoding_needs_masking(scan->options.encoding)) {
        sql_lexer_feed(lexer, chunk);
        return;
    }
    while (chunk.size > 0) {
        uint8_t masked[512]; /* a piece, and the byte held back from the one before */
        struct span piece =
            span_of(chunk.data, chunk.size < sizeof masked ? chunk.size : sizeof masked - 1);
        size_t size = sql_mask_characters(&scan->mask, scan->options.encoding, piece, masked);
        sql_lexer_feed(lexer, span_of(masked, size));
        chunk = span_after(chunk, piece.size);
    }
}

struct sql_result sql_scan_finish(struct sql_scan *scan)
{
    struct sql_findings *findings = &scan->findings;
    struct sql_result *result = &findings->result;
    sql_lexer_finish(&scan->levels[0].lexer);
    sql_classifier_finish(&scan->levels[0].classifier);
    if (scan->levels[0].lexer.lost)
        result->flags |= SQL_DOUBT | SQL_UNREADABLE | SQL_OPAQUE | SQL_WRITES;

    /* Such as a view that calls set_config. */
    if (result->flags & SQL_DEFINES && findings->is_inexact)
        result->flags |= SQL_DEFINES_CODE;
    result->is_exact = !findings->is_inexact && !(result->flags & (SQL_DOUBT | SQL_OPAQUE));
    result->is_single = findings->statements == 1;

    if (findings->statements == 1 && findings->pool_command) {
        sql_result_free(result);
        result->flags = SQL_POOL_COMMAND;
    } else if (findings->statements == 1 && !findings->unbatchable && result->flags == 0) {
        result->flags = SQL_BATCHABLE;
    }
    return *result;
}

struct sql_result sql_scan_text(struct span text, const struct sql_scan_options *options)
{
    struct sql_scan scan;
    sql_scan_init(&scan, options);
    sql_scan_feed(&scan, text);
    return sql_scan_finish(&scan);
}

struct sql_result sql_scan_routine(struct span body, const struct sql_scan_options *options)
{
    struct sql_scan scan;
    sql_scan_init(&scan, options);
    open_inner_levels(&scan);
    scan.findings.body = BODY_IS_STORED;
    sql_lexer_feed(&scan.levels[1].lexer, body);
    sql_lexer_finish(&scan.levels[1].lexer);
    sql_classifier_finish(&scan.levels[1].classifier);
    return sql_scan_finish(&scan);
}

struct span sql_first_statement(struct span text, const struct sql_scan_options *options)
{
    struct sql_scan scan;
    sql_scan_init(&scan, options);
    size_t size = 0;
    bool ended = false;
    while (size < text.size && !ended) {
        const uint8_t *semicolon = memchr(text.data + size, ';', text.size - size);
        size_t next = semicolon ? (size_t)(semicolon - text.data) + 1 : text.size;
        sql_scan_feed(&scan, span_of(text.data + size, next - size));
        size = next;
        ended = scan.findings.statements > 0 && !scan.levels[0].classifier.statement.started;
    }
    struct sql_result unwanted = sql_scan_finish(&scan);
    sql_result_free(&unwanted);
    return span_of(text.data, ended ? size : 0);
}
