#include "sql/sql_calls.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum { NAME, VALUE, IS_LOCAL, ARGUMENT_COUNT };

void sql_call_begin(struct sql_classifier *classifier, uint32_t traits)
{
    classifier->statement.has_calls |= !(traits & TRAIT_CURRVAL);
    if (classifier->call_count == SQL_MAX_NESTED_CALLS)
        sql_flag(classifier, SQL_DOUBT | SQL_UNREADABLE);
    else
        classifier->calls[classifier->call_count++] =
            (struct sql_call){ .depth = classifier->depth, .traits = traits };
}

/* Elsewhere $n belongs to a prepared statement or a function, and no Bind will give its value. */
static bool parameters_are_bound(const struct sql_classifier *classifier)
{
    enum sql_keyword verb = classifier->statement.verb;
    return classifier->level == 0 && verb != KW_PREPARE && verb != KW_CREATE;
}

static bool spells_true(const char *text)
{
    return strcasecmp(text, "true") == 0 || strcasecmp(text, "t") == 0 ||
           strcasecmp(text, "on") == 0;
}

static enum sql_argument_kind read_value(struct sql_classifier *classifier, struct sql_call *call,
                                         const struct sql_term *term)
{
    const struct sql_token *token = term->token;
    struct sql_name *text = call->argument == NAME ? &call->name : &call->value;
    bool is_literal = token->type == SQL_TOKEN_STRING || token->type == SQL_TOKEN_NUMBER;
    if (is_literal && call->argument != IS_LOCAL) {
        sql_name_append(text, token, classifier->findings->encoding);
        call->value.inexact |= !sql_token_is_plain(token);
    }
    if (token->type == SQL_TOKEN_NUMBER)
        return ARGUMENT_NUMBER;
    if (token->type == SQL_TOKEN_STRING) {
        return call->argument == IS_LOCAL && spells_true(token->text) ? ARGUMENT_TRUE
                                                                      : ARGUMENT_STRING;
    }
    if (token->type == SQL_TOKEN_PARAMETER && parameters_are_bound(classifier)) {
        unsigned long number = strtoul(token->text, NULL, 10);
        call->parameters[call->argument] = (uint16_t)number;
        return number >= 1 && number <= UINT16_MAX ? ARGUMENT_PARAMETER : ARGUMENT_OTHER;
    }
    if (term->meaning.keyword == KW_TRUE || term->meaning.keyword == KW_FALSE)
        return term->meaning.keyword == KW_TRUE ? ARGUMENT_TRUE : ARGUMENT_FALSE;
    return term->meaning.keyword == KW_NULL ? ARGUMENT_NULL : ARGUMENT_OTHER;
}

/* Follows a value that || joins from strings and at most one parameter. False if it is not that. */
static bool read_joined(struct sql_classifier *classifier, struct sql_call *call,
                        const struct sql_term *term)
{
    enum sql_argument_kind *kind = &call->kinds[VALUE];
    enum sql_token_type type = term->token->type;
    if (*kind != ARGUMENT_STRING && *kind != ARGUMENT_PARAMETER)
        return false;
    if (term->symbol == '|')
        return ++call->bars <= 2;
    if (call->bars != 2 ||
        !(type == SQL_TOKEN_STRING || (type == SQL_TOKEN_PARAMETER && *kind == ARGUMENT_STRING)))
        return false;
    call->bars = 0;
    call->value_is_cast = true;
    if (type == SQL_TOKEN_PARAMETER)
        call->parameter_at = (uint16_t)call->value.length;
    enum sql_argument_kind piece = read_value(classifier, call, term);
    *kind = piece == ARGUMENT_STRING ? *kind : piece;
    return true;
}

static void read_argument(struct sql_classifier *classifier, struct sql_call *call,
                          const struct sql_term *term)
{
    enum sql_argument_kind *kind = &call->kinds[call->argument];
    /* Its first argument, a table, then stands for the sequences that the table owns. */
    if (call->traits & TRAIT_CURRVAL && *kind == ARGUMENT_EMPTY &&
        term->meaning.traits & TRAIT_SERIAL) {
        call->depth = classifier->depth + 1;
        return;
    }
    if (call->argument == VALUE)
        sql_check_for_pg_temp(classifier, term->token);
    /* These would leave a name or a truth as it is, but not every value. */
    call->value.inexact |= (call->argument == VALUE && term->meaning.traits & TRAIT_LOSSLESS_CAST &&
                            !(term->meaning.traits & TRAIT_TEXT_CAST)) ||
                           (call->argument == VALUE && term->symbol == '.');
    call->value_is_cast |= call->argument == VALUE && term->meaning.traits & TRAIT_LOSSLESS_CAST;
    if (term->meaning.traits & TRAIT_LOSSLESS_CAST ||
        (term->symbol && strchr("():.", term->symbol)))
        return;
    /* A lock's key is only ever compared with another. */
    if (call->traits & TRAIT_OF_LOCK &&
        (term->meaning.traits & TRAIT_OF_KEY || term->symbol == '-')) {
        sql_name_add_text(call->argument == NAME ? &call->name : &call->value, term->token->text);
        return;
    }
    if (call->argument == VALUE && call->traits & TRAIT_SET_CONFIG &&
        read_joined(classifier, call, term))
        return;
    if (call->argument == NAME && *kind == ARGUMENT_STRING)
        call->name_is_prefix = term->symbol == '|';
    *kind = *kind == ARGUMENT_EMPTY ? read_value(classifier, call, term) : ARGUMENT_OTHER;
}

static uint16_t parameter_of(const struct sql_call *call, unsigned argument)
{
    return call->kinds[argument] == ARGUMENT_PARAMETER ? call->parameters[argument] : 0;
}

static void end_currval(struct sql_classifier *classifier, const struct sql_call *call)
{
    struct sql_fact fact = { .kind = SQL_FACT_CURRVAL, .name_parameter = parameter_of(call, NAME) };
    bool has_literal_name = call->kinds[NAME] == ARGUMENT_STRING && !call->name.inexact;
    sql_note_fact(classifier, &fact, has_literal_name ? &call->name : NULL);
}

static void end_lock(struct sql_classifier *classifier, struct sql_call *call)
{
    struct sql_fact fact = { .kind = call->traits & TRAIT_LOCKS     ? SQL_FACT_LOCK
                                     : call->traits & TRAIT_UNLOCKS ? SQL_FACT_UNLOCK
                                                                    : SQL_FACT_UNLOCK_ALL,
                             .name_parameter = parameter_of(call, NAME),
                             .value_parameter = parameter_of(call, VALUE) };
    sql_name_add_text(&call->name, call->argument == NAME ? "" : ",");
    sql_name_add_text(&call->name, call->value.text);
    bool is_known = !call->name.inexact && !call->value.inexact;
    for (unsigned i = 0; i <= call->argument; i++)
        is_known &= call->kinds[i] != ARGUMENT_OTHER && call->kinds[i] != ARGUMENT_NULL;
    if (is_known && classifier->findings->result.fact_count < SQL_MAX_FACTS / 2)
        sql_note_fact(classifier, &fact, &call->name);
    else
        classifier->findings->is_inexact = true;
}

/* For a name that is computed. */
static bool may_spell_seed(const struct sql_call *call)
{
    const char *start = call->name.text;
    if ((!call->name_is_prefix && call->kinds[NAME] != ARGUMENT_STRING) || !isalpha(start[0] & 127))
        return true;
    return strncasecmp(start, "seed", strcspn(start, "%")) == 0;
}

static void end_set_config(struct sql_classifier *classifier, struct sql_call *call)
{
    if (call->bars) /* a variable with the name of a type has followed */
        call->kinds[VALUE] = ARGUMENT_OTHER;
    struct sql_fact fact = {
        .kind = SQL_FACT_SET_CONFIG,
        .is_local = call->kinds[IS_LOCAL] == ARGUMENT_TRUE,
        .name_parameter = parameter_of(call, NAME),
        .value_parameter = parameter_of(call, VALUE),
        .local_parameter = parameter_of(call, IS_LOCAL),
        .value_is_null = call->kinds[VALUE] == ARGUMENT_NULL,
        .is_call = true,
        .value_is_cast = call->value_is_cast,
        .parameter_at = call->parameter_at,
    };
    bool is_literal =
        call->kinds[VALUE] == ARGUMENT_STRING || call->kinds[VALUE] == ARGUMENT_NUMBER;
    fact.has_value = (is_literal || fact.value_parameter) && !call->value.inexact;
    memcpy(fact.value, call->value.text, call->value.length + 1);
    classifier->findings->is_inexact |=
        !fact.is_local && !fact.local_parameter && call->kinds[IS_LOCAL] != ARGUMENT_FALSE;
    /* In a string, a % may stand for format()'s argument. */
    bool has_literal_name = call->kinds[NAME] == ARGUMENT_STRING && !strchr(call->name.text, '%');
    bool bind_shows_all = fact.name_parameter && (fact.value_parameter || fact.value_is_null);
    if (!is_literal && !bind_shows_all)
        sql_note_reset(classifier,
                       has_literal_name ? sql_setting_mask(call->name.text) : SQL_MASK_OF_ALL,
                       fact.value_is_null);
    if (!has_literal_name && !fact.name_parameter) {
        classifier->findings->is_inexact |= !fact.is_local || fact.value_is_null;
        if (fact.is_local && may_spell_seed(call))
            sql_note_unnamed_local(classifier);
        sql_flag(classifier, (fact.is_local ? 0 : SQL_SETTINGS | SQL_DOUBT) |
                                 (fact.value_is_null ? SQL_RESETS : 0));
        return;
    }
    if (!fact.name_parameter && !fact.value_parameter && !fact.local_parameter)
        fact.kind = fact.value_is_null ? SQL_FACT_RESET : SQL_FACT_SET;
    sql_note_setting(classifier, &fact, &call->name);
}

void sql_call_feed(struct sql_classifier *classifier, const struct sql_term *term)
{
    assert(classifier->call_count > 0 && classifier->call_count <= SQL_MAX_NESTED_CALLS);
    struct sql_call *call = &classifier->calls[classifier->call_count - 1];
    bool at_top = classifier->depth == call->depth;
    /* Alone, "character" means character(1). */
    if (call->needs_varying && term->meaning.keyword != KW_VARYING)
        call->kinds[call->argument] = ARGUMENT_OTHER;
    call->needs_varying = term->meaning.keyword == KW_CHARACTER;

    if (at_top && (term->symbol == ')' || term->symbol == ']')) {
        classifier->call_count--;
        if (call->traits & TRAIT_CURRVAL)
            end_currval(classifier, call);
        else if (call->traits & TRAIT_OF_LOCK)
            end_lock(classifier, call);
        else
            end_set_config(classifier, call);
    } else if (at_top && term->symbol == ',' && call->argument + 1 < ARGUMENT_COUNT) {
        call->argument++;
    } else {
        read_argument(classifier, call, term);
    }
}

void sql_calls_abandon(struct sql_classifier *classifier)
{
    for (unsigned i = 0; i < classifier->call_count; i++) {
        if (classifier->calls[i].traits & TRAIT_CURRVAL)
            sql_note_fact(classifier, &(struct sql_fact){ .kind = SQL_FACT_CURRVAL }, NULL);
        else if (classifier->calls[i].traits & TRAIT_SET_CONFIG)
            sql_flag(classifier, SQL_DOUBT | SQL_UNREADABLE);
    }
}
