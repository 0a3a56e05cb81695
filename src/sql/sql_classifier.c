/* Follows statements, and judges each token by the statement's verb and the token before it. */
#include "sql/sql_classifier.h"

static void reset_statement(struct sql_classifier *classifier)
{
    classifier->depth = 0;
    classifier->call_count = 0;
    classifier->command.verb = KW_NONE;
    classifier->statement = (struct sql_statement){ 0 };
    classifier->previous = (struct sql_previous){ .type = SQL_TOKEN_SYMBOL };
}

void sql_classifier_init(struct sql_classifier *classifier, struct sql_findings *findings,
                         unsigned level)
{
    classifier->findings = findings;
    classifier->level = level;
    reset_statement(classifier);
}

void sql_classifier_finish(struct sql_classifier *classifier)
{
    if (classifier->command.verb != KW_NONE)
        sql_command_end(classifier);
    if (classifier->call_count > 0)
        sql_calls_abandon(classifier);
    reset_statement(classifier);
}

static struct sql_term interpret(const struct sql_classifier *classifier,
                                 const struct sql_token *token, uint32_t hash)
{
    struct sql_term term = { .token = token };
    if (token->type == SQL_TOKEN_SYMBOL)
        term.symbol = token->text[0];
    term.is_name = token->type == SQL_TOKEN_WORD || token->type == SQL_TOKEN_QUOTED_NAME;
    if (!term.is_name)
        return term;
    term.meaning = *sql_word_meaning(token->text, token->length, hash);
    if (token->type == SQL_TOKEN_QUOTED_NAME || classifier->previous.symbol == '.') {
        term.meaning.keyword = KW_NONE;
        term.meaning.traits &= ~(uint32_t)TRAITS_OF_KEYWORDS;
        term.meaning.verb_flags = 0;
    }
    return term;
}

static void start_statement(struct sql_classifier *classifier, const struct sql_meaning *verb)
{
    struct sql_findings *findings = classifier->findings;
    classifier->statement.started = true;
    classifier->statement.verb = verb->keyword;
    sql_flag(classifier, verb->verb_flags | (verb->traits & TRAIT_QUIET_VERB ? 0 : SQL_WRITES));
    sql_command_begin(classifier, verb->keyword);
    if (classifier->level == 0) {
        findings->statements++;
        findings->pool_command |= verb->keyword == KW_PGPOOL;
        findings->unbatchable |= !(verb->traits & TRAIT_QUERY_VERB);
    }
}

static uint64_t depth_bit(const struct sql_classifier *classifier)
{
    return (uint64_t)1 << (classifier->depth < 63 ? classifier->depth : 63);
}

/* EXPLAIN ... EXECUTE and CREATE TABLE ... AS EXECUTE, but not GRANT EXECUTE or a trigger's. */
static bool is_inner_execute(const struct sql_classifier *classifier)
{
    const struct sql_statement *statement = &classifier->statement;
    if (statement->has_query || classifier->depth > 0 || classifier->command.verb != KW_NONE)
        return false;
    return statement->verb == KW_EXPLAIN ||
           (statement->verb == KW_CREATE && classifier->previous.keyword == KW_AS);
}

static void see_update(struct sql_classifier *classifier)
{
    enum sql_keyword before = classifier->previous.keyword;
    if (before == KW_FOR || before == KW_KEY) {
        classifier->findings->unbatchable = true;
        return;
    }
    classifier->statement.in_update_target = true;
    if (classifier->statement.verb == KW_WITH)
        sql_flag(classifier, SQL_WRITES);
}

static void see_creation(struct sql_classifier *classifier)
{
    sql_flag(classifier, SQL_CREATES | SQL_WRITES);
    classifier->statement.before_temp = true;
}

static void see_keyword(struct sql_classifier *classifier, enum sql_keyword keyword,
                        bool before_temp)
{
    struct sql_statement *statement = &classifier->statement;
    const struct sql_previous *previous = &classifier->previous;
    switch (keyword) {
    case KW_SELECT:
        statement->has_query = true;
        statement->selects |= depth_bit(classifier);
        break;
    case KW_INTO:
        if (statement->selects & depth_bit(classifier))
            see_creation(classifier);
        break;
    case KW_CREATE:
        see_creation(classifier);
        break;
    case KW_TEMP:
        sql_flag(classifier, before_temp ? SQL_TEMP : 0);
        break;
    case KW_HOLD:
        sql_flag(classifier, previous->keyword == KW_WITH ? SQL_HOLD : 0);
        break;
    case KW_MODIFY:
        sql_flag(classifier, statement->verb == KW_WITH ? SQL_WRITES : 0);
        break;
    case KW_UPDATE:
        see_update(classifier);
        break;
    case KW_SET:
        statement->in_update_target = false;
        break;
    case KW_SHARE:
        classifier->findings->unbatchable |=
            previous->keyword == KW_FOR || previous->keyword == KW_KEY;
        break;
    case KW_EXECUTE:
        if (is_inner_execute(classifier))
            sql_command_begin(classifier, KW_EXECUTE);
        break;
    case KW_UESCAPE: /* the name or body before it was decoded with the wrong escape */
        if (previous->type == SQL_TOKEN_QUOTED_NAME || statement->verb == KW_DO)
            sql_flag(classifier, SQL_DOUBT);
        break;
    default:
        break;
    }
}

static bool is_temporary_schema(const struct sql_token *token)
{
    size_t length = strlen("pg_temp");
    return token->length >= length && memcmp(token->text, "pg_temp", length) == 0 &&
           (token->text[length] == '\0' || token->text[length] == '_');
}

static void see_name(struct sql_classifier *classifier, const struct sql_term *term,
                     bool before_temp)
{
    const struct sql_meaning *meaning = &term->meaning;
    if (meaning->name_flags)
        sql_flag(classifier, meaning->name_flags);
    if (is_temporary_schema(term->token))
        sql_flag(classifier, SQL_TEMP);
    if ((meaning->traits & TRAIT_PG_SETTINGS) && classifier->statement.in_update_target)
        sql_flag(classifier, SQL_SETTINGS);
    classifier->statement.before_temp = before_temp && (meaning->traits & TRAIT_BEFORE_TEMP);
    if (meaning->keyword != KW_NONE)
        see_keyword(classifier, meaning->keyword, before_temp);
}

static void see_symbol(struct sql_classifier *classifier, char symbol)
{
    const struct sql_previous *previous = &classifier->previous;
    if (symbol == '(' || symbol == '[') {
        classifier->depth++;
    } else if ((symbol == ')' || symbol == ']') && classifier->depth > 0) {
        if (classifier->depth < 63)
            classifier->statement.selects &= ~depth_bit(classifier);
        classifier->depth--;
    }
    if (symbol == '(' && previous->is_callee) {
        classifier->findings->unbatchable = true;
        if (previous->traits & (TRAIT_SET_CONFIG | TRAIT_CURRVAL))
            sql_call_begin(classifier, previous->traits & TRAIT_CURRVAL);
    }
}

static bool value_starts_after(const struct sql_previous *previous)
{
    if (previous->type == SQL_TOKEN_SYMBOL)
        return previous->symbol != ')' && previous->symbol != ']';
    return previous->traits & TRAIT_OPENS_VALUE;
}

static void remember(struct sql_previous *previous, const struct sql_term *term)
{
    uint32_t traits = term->meaning.traits;
    uint32_t harmless = TRAIT_SAFE_FUNCTION | TRAIT_SYNTAX;
    if (previous->symbol == ')')
        harmless |= TRAIT_AFTER_CALL;
    if (traits & TRAIT_INFIX && !value_starts_after(previous))
        harmless |= TRAIT_INFIX;
    *previous = (struct sql_previous){
        .type = term->token->type,
        .keyword = term->meaning.keyword,
        .traits = traits,
        .symbol = term->symbol,
        .is_foreign_dot = term->symbol == '.' && !(previous->traits & TRAIT_PG_CATALOG),
        .is_callee = term->is_name && (previous->is_foreign_dot || !(traits & harmless)),
    };
}

/* In PL/pgSQL a statement also starts after BEGIN, THEN, ELSE and LOOP. */
static void see_procedural_word(struct sql_classifier *classifier, enum sql_keyword keyword)
{
    if (keyword == KW_EXECUTE || (keyword == KW_DO && classifier->statement.verb == KW_DO))
        classifier->findings->executes_strings |= classifier->level == 1;
    else if ((keyword == KW_BEGIN || keyword == KW_BRANCH) && classifier->depth == 0)
        sql_classifier_finish(classifier);
}

void sql_classify(struct sql_classifier *classifier, const struct sql_token *token, uint32_t hash)
{
    struct sql_statement *statement = &classifier->statement;
    struct sql_term term = interpret(classifier, token, hash);
    if (term.symbol == ';') {
        sql_classifier_finish(classifier);
        return;
    }
    if (classifier->call_count > 0)
        sql_call_feed(classifier, &term);
    if (classifier->command.verb != KW_NONE)
        sql_command_feed(classifier, &term);
    if (!statement->started && term.symbol != '(')
        start_statement(classifier, &term.meaning);

    bool before_temp = statement->before_temp;
    statement->before_temp = false;
    if (term.is_name)
        see_name(classifier, &term, before_temp);
    else if (term.symbol)
        see_symbol(classifier, term.symbol);
    remember(&classifier->previous, &term);
    if (classifier->level > 0)
        see_procedural_word(classifier, term.meaning.keyword);
}
