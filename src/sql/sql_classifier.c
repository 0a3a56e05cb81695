#include "sql/sql_classifier.h"

#include "base/utf8.h"
#include "sql/sql_calls.h"
#include "sql/sql_commands.h"
#include "sql/sql_dynamic.h"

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
    const struct sql_statement *statement = &classifier->statement;
    if (classifier->previous.mention)
        sql_mention(classifier, classifier->previous.mention);
    if ((statement->verb == KW_CREATE || statement->verb == KW_ALTER_OR_DROP) &&
        !statement->defines_temp && !(statement->is_inert && statement->verb != KW_CREATE))
        sql_flag(classifier, SQL_DEFINES);
    classifier->findings->is_inexact |= statement->has_calls && statement->is_conditional;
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
    classifier->statement.awaits_object =
        verb->keyword == KW_CREATE || verb->keyword == KW_ALTER_OR_DROP;
    /* In PL/pgSQL a statement may start with any word. */
    bool writes =
        classifier->level ? verb->traits & TRAIT_WRITING_VERB : !(verb->traits & TRAIT_QUIET_VERB);
    sql_flag(classifier, verb->verb_flags | (writes ? SQL_WRITES : 0));
    sql_command_begin(classifier, verb->keyword);
    if (classifier->level == 0) {
        findings->result.runs_no_code = verb->traits & TRAIT_RUNS_NO_CODE &&
                                        (!findings->statements || findings->result.runs_no_code);
        findings->statements++;
        findings->body = BODY_RUNS;
        findings->result.ends_block |= (verb->traits & TRAIT_ENDS_BLOCK) != 0;
        findings->result.rolls_back |= (verb->traits & TRAIT_ROLLS_BACK) != 0;
        if (verb->traits & TRAIT_OPENS_BLOCK)
            findings->result.block = SQL_BLOCK_MAY_OPEN;
        else if (verb->traits & TRAIT_ENDS_BLOCK)
            findings->result.block = SQL_BLOCK_ENDS;
        findings->pool_command |= verb->keyword == KW_PGPOOL;
        findings->unbatchable |= !(verb->traits & TRAIT_QUERY_VERB);
        findings->result.may_stand_alone |= !(verb->traits & TRAIT_SUITS_BLOCK);
    }
}

/* All depths from 63 on share the last bit, which then stays set: that errs toward suspect. */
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

/* FOR UPDATE and FOR NO KEY UPDATE only lock rows; any other UPDATE names its target next. */
static void see_update(struct sql_classifier *classifier)
{
    enum sql_keyword before = classifier->previous.keyword;
    if (before == KW_FOR || before == KW_KEY) {
        classifier->findings->unbatchable = true;
        return;
    }
    classifier->statement.in_update_target = true;
    if (classifier->statement.verb == KW_WITH || classifier->level > 0)
        sql_flag(classifier, SQL_WRITES);
}

static void see_creation(struct sql_classifier *classifier)
{
    sql_flag(classifier, SQL_CREATES | SQL_WRITES);
    classifier->statement.before_temp = true;
}

static bool is_utility(const struct sql_classifier *classifier)
{
    enum sql_keyword verb = classifier->statement.verb;
    return classifier->level == 0 && (verb == KW_CREATE || verb == KW_ALTER_OR_DROP);
}

static void see_concurrently(struct sql_classifier *classifier)
{
    /* After AS it is a column's name. */
    classifier->findings->result.may_stand_alone |=
        is_utility(classifier) && classifier->depth == 0 && !classifier->statement.has_query &&
        classifier->previous.keyword != KW_AS;
    /* REFRESH MATERIALIZED VIEW CONCURRENTLY works through temporary tables. */
    if (classifier->previous.traits & TRAIT_INERT_OBJECT)
        sql_flag(classifier, SQL_TEMP);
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
        /* In a body it is far more often a variable that follows. */
        statement->before_temp = statement->selects & depth_bit(classifier);
        if (statement->before_temp && classifier->level == 0) {
            see_creation(classifier);
            sql_mention(classifier, name_key("create", strlen("create"))); /* for event triggers */
        }
        break;
    case KW_TO:
    case KW_CHAIN: /* after COMMIT or ROLLBACK, the block goes on */
        if (classifier->level == 0 && classifier->findings->result.block == SQL_BLOCK_ENDS)
            classifier->findings->result.block = SQL_BLOCK_MAY_OPEN;
        break;
    case KW_ATOMIC:
        if (previous->keyword == KW_BEGIN && statement->defines_routine && !statement->atomic &&
            classifier->level == 0 && classifier->depth == 0)
            statement->atomic = ATOMIC_BETWEEN_STATEMENTS;
        break;
    case KW_CONCURRENTLY:
        see_concurrently(classifier);
        break;
    case KW_CREATE:
        see_creation(classifier);
        break;
    case KW_TEMP:
        sql_flag(classifier, before_temp ? SQL_TEMP : 0);
        statement->defines_temp |= before_temp;
        break;
    case KW_HOLD:
        sql_flag(classifier, previous->keyword == KW_WITH ? SQL_HOLD : 0);
        break;
    case KW_MODIFY:
        sql_flag(classifier, statement->verb == KW_WITH || classifier->level > 0 ? SQL_WRITES : 0);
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
            sql_flag(classifier, SQL_DOUBT | SQL_UNREADABLE);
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
    if (meaning->name_flags) {
        sql_flag(classifier, meaning->name_flags);
        classifier->findings->is_inexact |=
            !(meaning->traits & TRAIT_OF_LOCK) && meaning->name_flags & SQL_EFFECTS & ~SQL_LASTVAL;
        classifier->statement.has_calls |= (meaning->traits & TRAIT_OF_LOCK) != 0;
    }
    if (is_temporary_schema(term->token))
        sql_flag(classifier, SQL_TEMP);
    if ((meaning->traits & TRAIT_PG_SETTINGS) && classifier->statement.in_update_target) {
        sql_flag(classifier, SQL_SETTINGS);
        sql_note_reset(classifier, ~SQL_MASK_OF_ROLE, false); /* by a value of NULL */
        classifier->findings->is_inexact = true;
    }
    /* The rest of its transaction may write to such a view, before the catalog has it. */
    if (meaning->traits & TRAIT_PG_SETTINGS && classifier->level == 0 &&
        classifier->statement.verb == KW_CREATE && classifier->statement.is_inert &&
        !classifier->statement.defines_routine)
        sql_note_reset(classifier, ~SQL_MASK_OF_ROLE, false);
    if (meaning->traits & TRAIT_RESET_VAL) /* to read the defaults needs them, as a reset does */
        sql_note_reset(classifier, ~SQL_MASK_OF_ROLE, false);
    if ((meaning->traits & TRAIT_LOGIN_OBJECT) && classifier->statement.in_update_target)
        sql_flag(classifier, SQL_LOGINS);
    if (meaning->traits & TRAIT_STANDS_ALONE && is_utility(classifier) &&
        classifier->statement.words == 2)
        classifier->findings->result.may_stand_alone = true;
    classifier->findings->result.may_draw |= (meaning->traits & TRAIT_DRAWS) != 0;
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
    if (symbol == '(' && previous->traits & (TRAIT_SET_CONFIG | TRAIT_CURRVAL | TRAIT_OF_LOCK))
        sql_call_begin(classifier, previous->traits);
}

/* Whether the statement is still a SELECT of nothing but such calls, which each run just once. */
static bool keeps_unconditional(const struct sql_classifier *classifier,
                                const struct sql_term *term)
{
    if (classifier->call_count > 0)
        return !(term->meaning.traits & (TRAIT_SET_CONFIG | TRAIT_OF_LOCK));
    if (!classifier->statement.started)
        return term->meaning.keyword == KW_SELECT;
    return term->symbol
               ? strchr("(.,", term->symbol) != NULL
               : term->meaning.traits & (TRAIT_SET_CONFIG | TRAIT_OF_LOCK | TRAIT_PG_CATALOG) ||
                     term->meaning.keyword == KW_AS || classifier->previous.keyword == KW_AS;
}

/* The scanner can read only SQL and PL/pgSQL. */
static void see_language(struct sql_classifier *classifier, const struct sql_token *token)
{
    if (strcmp(token->text, "sql") == 0 || strcmp(token->text, "plpgsql") == 0)
        return;
    if (classifier->statement.verb == KW_DO)
        sql_flag(classifier, SQL_DOUBT | SQL_UNREADABLE);
    else if (classifier->statement.defines_routine)
        sql_flag(classifier, SQL_DEFINES_CODE);
    classifier->findings->result.defines_lasting |= classifier->statement.defines_routine;
}

static void note_database(struct sql_classifier *classifier, const struct sql_token *token)
{
    struct sql_name name = { 0 };
    sql_name_append(&name, token, classifier->findings->encoding);
    name.inexact = false; /* a wrong name only closes some idle backends */

    sql_note_fact(classifier, &(struct sql_fact){ .kind = SQL_FACT_DATABASE }, &name);
}

/* The words after CREATE, ALTER or DROP. It errs toward naming a database too many. */
static void see_definition(struct sql_classifier *classifier, const struct sql_term *term)
{
    static const struct sql_token template = { .type = SQL_TOKEN_WORD,
                                               .text = "template1",
                                               .length = 9 };
    struct sql_statement *statement = &classifier->statement;
    enum sql_keyword keyword = term->meaning.keyword;
    if (statement->awaits_object && term->meaning.traits & TRAIT_BEFORE_TEMP)
        return;
    if (statement->awaits_object) {
        sql_flag(classifier, (term->meaning.traits & TRAIT_LOGIN_OBJECT ? SQL_LOGINS : 0) |
                                 (keyword == KW_EXTENSION ? SQL_DEFINES_CODE : 0));
        statement->is_inert |=
            statement->verb == KW_CREATE && term->meaning.traits & TRAIT_INERT_OBJECT;
        statement->defines_routine = statement->verb == KW_CREATE && keyword == KW_ROUTINE;
        /* What a text drops after it has defined one is that routine, which has been read. */
        classifier->findings->result.may_hide_state |= statement->verb == KW_ALTER_OR_DROP &&
                                                       keyword == KW_ROUTINE &&
                                                       !classifier->findings->has_defined_routine;
        classifier->findings->has_defined_routine |= statement->defines_routine;
        if (statement->defines_routine && classifier->level == 0)
            classifier->findings->body = BODY_IS_DEFINED;
        else if (statement->defines_routine)
            sql_flag(classifier, SQL_DEFINES_CODE);
        statement->is_about_database = keyword == KW_DATABASE;
        statement->awaits_database = keyword == KW_DATABASE && statement->verb != KW_CREATE;
        if (keyword == KW_DATABASE && statement->verb == KW_CREATE)
            note_database(classifier, &template);
    } else if (statement->awaits_database && !term->symbol && keyword != KW_EXISTS) {
        note_database(classifier, term->token);
        statement->awaits_database = false;
    } else if (keyword == KW_TEMPLATE || keyword == KW_EXISTS) {
        statement->awaits_database = true;
    }
    statement->awaits_object = false;
}

/* `hash` is that of the token's whole text. */
static uint32_t mention_of(const struct sql_previous *previous, const struct sql_term *term,
                           uint32_t hash)
{
    const struct sql_token *token = term->token;
    if (term->symbol && strchr(SQL_OPERATOR_CHARACTERS, term->symbol))
        return name_key_of_hash(hash);
    if (!term->is_name)
        return 0;
    bool is_whole =
        token->length <= SQL_MAX_IDENTIFIER && utf8_is_ascii(token->text, token->length);
    return (is_whole ? name_key_of_hash(hash) : name_key(token->text, token->length)) |
           (previous->opens_object ? NAME_IS_OBJECT : 0);
}

static void remember(struct sql_classifier *classifier, const struct sql_term *term, uint32_t hash)
{
    const struct sql_previous *previous = &classifier->previous;
    /* What follows a schema; and (x).f, which calls f(x). */
    bool is_schema =
        term->symbol == '.' && (previous->mention & NAME_IS_OBJECT || previous->symbol == ')');
    classifier->previous = (struct sql_previous){
        .type = term->token->type,
        .keyword = term->meaning.keyword,
        .traits = term->meaning.traits,
        .symbol = term->symbol,
        .mention = mention_of(previous, term, hash),
        .opens_object =
            is_schema || term->symbol == ':' || term->meaning.traits & TRAIT_OPENS_OBJECT,
    };
}

/* In PL/pgSQL a statement also starts after BEGIN, THEN, ELSE and LOOP. */
static void see_procedural_word(struct sql_classifier *classifier, enum sql_keyword keyword)
{
    if ((keyword == KW_BEGIN || keyword == KW_BRANCH) && classifier->depth == 0)
        sql_classifier_finish(classifier);
}

/* Whether a semicolon here belongs to a rule's actions or a routine's body, and ends nothing. */
static bool is_nested(const struct sql_classifier *classifier)
{
    const struct sql_statement *statement = &classifier->statement;
    return classifier->level == 0 && statement->verb == KW_CREATE &&
           (classifier->depth > 0 || statement->atomic);
}

/* The END of a CASE never comes where a statement could start. */
static void follow_atomic_body(struct sql_statement *statement, const struct sql_term *term)
{
    if (term->symbol == ';')
        statement->atomic = ATOMIC_BETWEEN_STATEMENTS;
    else if (statement->atomic == ATOMIC_BETWEEN_STATEMENTS)
        statement->atomic =
            term->meaning.traits & TRAIT_ENDS_BLOCK ? ATOMIC_OUTSIDE : ATOMIC_IN_STATEMENT;
}

void sql_classify(struct sql_classifier *classifier, const struct sql_token *token, uint32_t hash)
{
    struct sql_statement *statement = &classifier->statement;
    struct sql_term term = interpret(classifier, token, hash);
    if (statement->atomic)
        follow_atomic_body(statement, &term);
    if (term.symbol == ';' && is_nested(classifier)) {
        statement->selects = 0;
    } else if (term.symbol == ';') {
        if (classifier->level > 0)
            sql_dynamic_feed(classifier, &term);
        sql_classifier_finish(classifier);
        return;
    }
    /* What stands before a dot is a schema or an alias; before a parenthesis, perhaps a routine. */
    if (classifier->previous.mention && term.symbol != '.')
        sql_mention(classifier,
                    classifier->previous.mention | (term.symbol == '(' ? NAME_IS_OBJECT : 0));
    /* The verb is mentioned even so, for the sake of event triggers. */
    statement->is_inert |= classifier->previous.traits & TRAIT_INERT_VERB && statement->words == 1;
    statement->words++;
    if (!statement->is_conditional)
        statement->is_conditional = !keeps_unconditional(classifier, &term);
    if (classifier->previous.keyword == KW_LANGUAGE)
        see_language(classifier, token);
    if (classifier->call_count > 0)
        sql_call_feed(classifier, &term);
    if (classifier->command.verb != KW_NONE)
        sql_command_feed(classifier, &term);
    if (statement->awaits_object || statement->is_about_database)
        see_definition(classifier, &term);
    if (!statement->started && term.symbol != '(')
        start_statement(classifier, &term.meaning);

    if (classifier->level > 0)
        sql_dynamic_feed(classifier, &term);

    bool before_temp = statement->before_temp;
    statement->before_temp = false;
    if (term.is_name)
        see_name(classifier, &term, before_temp);
    else if (term.symbol)
        see_symbol(classifier, term.symbol);
    remember(classifier, &term, hash);
    if (classifier->level > 0)
        see_procedural_word(classifier, term.meaning.keyword);
}
