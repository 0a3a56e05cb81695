#include "sql/sql_dynamic.h"

#include <ctype.h>

static void note_any_name(struct sql_classifier *classifier)
{
    sql_flag(classifier, SQL_OPAQUE | SQL_WRITES);
    sql_mention(classifier, KEY_OF_ANY_NAME);
}

static void note_any_statement(struct sql_classifier *classifier)
{
    sql_flag(classifier, SQL_DOUBT | SQL_UNREADABLE | SQL_WRITES | SQL_DEFINES | SQL_DEFINES_CODE);
}

/* In the first argument of format(): %L is a value, %I a name, and %s anything. */
static void feed_format(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_dynamic *dynamic = &classifier->findings->dynamic;
    if (!dynamic->after_percent) {
        dynamic->after_percent = term->symbol == '%';
        return;
    }
    if (term->token->type == SQL_TOKEN_NUMBER || term->symbol == '$')
        return;
    char letter = term->token->type == SQL_TOKEN_WORD ? term->token->text[0] : term->symbol;
    dynamic->after_percent = false;
    if (letter == 'i')
        note_any_name(classifier);
    else if (letter == 'l' || letter == '%')
        return;
    else if (classifier->command.verb == KW_SET && classifier->command.assigns)
        sql_note_reset(classifier, sql_setting_mask(classifier->command.name.text), false);
    else
        note_any_statement(classifier);
}

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '.' || c == '"' || (unsigned char)c > 127;
}

/* Each literal is scanned by itself, so the scanner does not see what two make together. */
static void feed_literal(struct sql_classifier *classifier, const struct sql_token *token)
{
    struct sql_dynamic *dynamic = &classifier->findings->dynamic;
    if (!token->length)
        return;
    if (dynamic->after_literal && dynamic->within_word &&
        (is_in_word(token->text[0]) || token->text[0] == '('))
        note_any_statement(classifier);
    else if (dynamic->after_literal)
        note_any_name(classifier);
    dynamic->after_literal = true;
    dynamic->within_word = token->inexact || is_in_word(token->text[token->length - 1]);
}

/* The expression that gives the statement. */
static void feed_expression(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_dynamic *dynamic = &classifier->findings->dynamic;
    enum sql_keyword keyword = term->meaning.keyword;
    uint32_t traits = term->meaning.traits;
    if (dynamic->arguments_depth && classifier->depth >= dynamic->arguments_depth)
        return;
    dynamic->arguments_depth = 0;

    if (keyword == KW_INTO || keyword == KW_USING || keyword == KW_BRANCH) {
        dynamic->is_open = false;
    } else if (term->symbol == ',' && dynamic->in_format) {
        dynamic->in_format = false;
        dynamic->arguments_depth = classifier->depth;
    } else if (term->symbol == '(' && classifier->previous.traits & TRAIT_QUOTES) {
        dynamic->arguments_depth = classifier->depth + 1;
        dynamic->after_literal = false;
    } else if (term->token->type == SQL_TOKEN_STRING) {
        feed_literal(classifier, term->token);
    } else if (traits & TRAIT_FORMAT) {
        dynamic->in_format = true;
    } else if (traits & TRAIT_QUOTES_NAME) {
        note_any_name(classifier);
    } else if (!dynamic->awaits_value && !(traits & (TRAIT_QUOTES | TRAIT_PG_CATALOG)) &&
               !(term->symbol && strchr("|().", term->symbol))) {
        note_any_statement(classifier);
    }
}

void sql_dynamic_feed(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_findings *findings = classifier->findings;
    enum sql_keyword verb = classifier->statement.verb, keyword = term->meaning.keyword;
    if (classifier->level > 1) {
        findings->dynamic.awaits_value = false;
        findings->dynamic.is_update |= keyword == KW_UPDATE;
        if (classifier->level == 2 && findings->dynamic.is_open && findings->dynamic.in_format)
            feed_format(classifier, term);
    } else if (term->symbol == ';') {
        findings->dynamic = (struct sql_dynamic){ 0 };
    } else if (findings->dynamic.is_open) {
        feed_expression(classifier, term);
    } else if (keyword == KW_EXECUTE && verb != KW_CREATE && verb != KW_GRANT &&
               verb != KW_ALTER_OR_DROP) {
        findings->dynamic = (struct sql_dynamic){ .is_open = true };
    } else if (keyword == KW_DO && verb == KW_DO) {
        findings->dynamic.in_do = true;
    }
}
