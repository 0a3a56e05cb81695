#include "sql/sql_classifier.h"

#include "base/utf8.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

/* A token, with what it means where it stands. */
struct sql_term {
    const struct sql_token *token;
    struct sql_meaning meaning;
    char symbol; /* or 0 */
    bool is_name;
};

/* Flags and facts are recorded by the rules of the level at which they were seen. */

void sql_flag(struct sql_classifier *classifier, uint32_t flags)
{
    /* A DO is opaque, so all else that it does is found by asking the server. */
    static const uint32_t invisible =
        SQL_RESETS | SQL_LOAD | SQL_SEED | SQL_LASTVAL | SQL_DOUBT | SQL_LOGINS;
    struct sql_findings *findings = classifier->findings;
    if (classifier->level == 0)
        findings->result.flags |= flags;
    else if (classifier->level == 1)
        findings->result.flags |= flags & invisible;
    else
        findings->flags_if_executed |= flags & invisible;
}

static void name_clear(struct sql_name *name)
{
    name->length = 0;
    name->inexact = false;
    name->text[0] = '\0';
}

/* An identifier is cut as PostgreSQL cuts it. */
static void name_append(struct sql_name *name, const struct sql_token *token,
                        enum sql_encoding encoding)
{
    assert(name->length <= SQL_MAX_TEXT && token->length <= SQL_MAX_TEXT);
    size_t length = token->length;
    bool ascii = utf8_is_ascii(token->text, length);
    bool inexact = token->inexact;
    if (token->type != SQL_TOKEN_STRING && length > SQL_MAX_IDENTIFIER) {
        /* The server cuts in its own encoding, which only for UTF-8 is likely to be the same. */
        inexact = !ascii && encoding != SQL_ENCODING_UTF8;
        for (length = SQL_MAX_IDENTIFIER; length > 0 && (token->text[length] & 0xC0) == 0x80;)
            length--;
    }
    if (length > SQL_MAX_TEXT - name->length) {
        length = SQL_MAX_TEXT - name->length;
        inexact = true;
    }
    name->inexact |= inexact || (!ascii && sql_encoding_needs_masking(encoding));
    memcpy(name->text + name->length, token->text, length);
    name->length += length;
    name->text[name->length] = '\0';
}

static bool add_fact(struct sql_result *result, const struct sql_fact *fact)
{
    uint32_t count = result->fact_count;
    if (count == SQL_MAX_FACTS)
        return false;
    if ((count & (count - 1)) == 0) { /* the room doubles */
        struct sql_fact *facts = reallocarray(result->facts, count ? 2 * count : 1, sizeof *facts);
        if (!facts)
            return false;
        result->facts = facts;
    }
    result->facts[result->fact_count++] = *fact;
    return true;
}

static bool is_news(const struct sql_result *result, const struct sql_fact *fact)
{
    for (size_t i = 0; i < result->fact_count; i++) {
        const struct sql_fact *old = &result->facts[i];
        if (old->kind == fact->kind && old->name_parameter == fact->name_parameter &&
            strcmp(old->name, fact->name) == 0)
            return false;
    }
    return true;
}

/* `name` may be NULL. One that is not exact gives SQL_DOUBT too. */
static void note_fact(struct sql_classifier *classifier, struct sql_fact *fact,
                      const struct sql_name *name)
{
    struct sql_result *result = &classifier->findings->result;
    if (classifier->level > 0 && fact->kind != SQL_FACT_CURRVAL) {
        if (fact->kind != SQL_FACT_SET || fact->is_local)
            return;
        fact->kind = SQL_FACT_MAY_SET;
    }
    if (name) {
        memcpy(fact->name, name->text, name->length + 1);
        if (name->inexact)
            sql_flag(classifier, SQL_DOUBT);
    }
    /* Only custom settings are missing from pg_settings. */
    if (fact->kind == SQL_FACT_MAY_SET && !strchr(fact->name, '.'))
        return;
    bool once_will_do = fact->kind == SQL_FACT_MAY_SET || fact->kind == SQL_FACT_CALL ||
                        fact->kind == SQL_FACT_CURRVAL;
    if ((!once_will_do || is_news(result, fact)) && !add_fact(result, fact))
        result->flags |= SQL_DOUBT;
}

/* Notes a change of a setting, with its flags, unless it is local and harmless. */
static void note_setting(struct sql_classifier *classifier, struct sql_fact *fact,
                         struct sql_name *name)
{
    for (size_t i = 0; i < name->length; i++)
        if (name->text[i] >= 'A' && name->text[i] <= 'Z')
            name->text[i] |= 0x20;
    if (strcmp(name->text, "seed") == 0)
        sql_flag(classifier, SQL_SEED);
    if (fact->kind == SQL_FACT_RESET || fact->value_is_null)
        sql_flag(classifier, SQL_RESETS);
    if (!fact->is_local)
        sql_flag(classifier, SQL_SETTINGS);
    if (!fact->is_local || (classifier->findings->result.flags & SQL_RESETS) ||
        sql_setting_affects_parsing(name->text))
        note_fact(classifier, fact, name);
}

/* For a string that may be a search_path. */
static void check_for_pg_temp(struct sql_classifier *classifier, const struct sql_token *token)
{
    if (token->type == SQL_TOKEN_STRING && strcasestr(token->text, "pg_temp"))
        sql_flag(classifier, SQL_TEMP);
}

/*
 * Commands: the words after SET, RESET, DISCARD, SHOW, PREPARE, EXECUTE, DEALLOCATE,
 * CALL and LOAD. Few of them are reserved (`SET session.role = 1`, `PREPARE transaction AS`),
 * so they are collected first and understood at the end.
 */

enum { MODE_ISOLATION = 1, MODE_READ_ONLY = 2, MODE_DEFERRABLE = 4 };

static void command_begin(struct sql_classifier *classifier, enum sql_keyword verb)
{
    switch (verb) {
    case KW_SET:
    case KW_RESET:
    case KW_DISCARD:
    case KW_SHOW:
    case KW_PREPARE:
    case KW_EXECUTE:
    case KW_DEALLOCATE:
    case KW_CALL:
    case KW_LOAD:
        classifier->command = (struct sql_command){ .verb = verb };
        break;
    default:
        break;
    }
}

static void collect_word(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_command *command = &classifier->command;
    bool continues = command->after_dot || (term->symbol == '.' && command->count > 0);
    command->after_dot = term->symbol == '.';
    command->garbled |= term->symbol == '%';
    if (!continues)
        command->count++;
    if (command->count <= SQL_COMMAND_WORDS)
        command->words[command->count - 1] = continues ? KW_NONE : term->meaning.keyword;
    if (term->is_name && !continues)
        name_clear(&command->name);
    if (term->is_name || continues)
        name_append(&command->name, term->token, classifier->findings->encoding);
}

/* How many of the words are a LOCAL or SESSION that gives the scope. */
static unsigned scope_words(const struct sql_command *command)
{
    const enum sql_keyword *words = command->words;
    if (command->verb != KW_SET || command->count < 2)
        return 0;
    return words[0] == KW_LOCAL || (words[0] == KW_SESSION && words[1] != KW_AUTHORIZATION &&
                                    words[1] != KW_CHARACTERISTICS);
}

static void feed_set(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_command *command = &classifier->command;
    enum sql_keyword keyword = term->meaning.keyword;
    check_for_pg_temp(classifier, term->token);
    if (command->assigns) {
        if (command->value_tokens++ == 0)
            command->value = keyword;
    } else if ((term->symbol == '=' || keyword == KW_TO || keyword == KW_FROM) &&
               command->count == scope_words(command) + 1) {
        command->assigns = true;
    } else {
        command->transaction_modes |= (keyword == KW_ISOLATION ? MODE_ISOLATION : 0) |
                                      (keyword == KW_ACCESS_MODE ? MODE_READ_ONLY : 0) |
                                      (keyword == KW_DEFERRABLE ? MODE_DEFERRABLE : 0);
        collect_word(classifier, term);
    }
}

static bool has_all_words(const struct sql_command *command, const struct sql_term *next)
{
    if (command->verb == KW_CALL)
        return next->symbol == '(';
    return (command->verb == KW_PREPARE || command->verb == KW_EXECUTE) && command->count > 0;
}

static void note_change(struct sql_classifier *classifier, bool to_default, const char *known_name)
{
    struct sql_command *command = &classifier->command;
    struct sql_fact fact = {
        .kind = to_default || command->verb == KW_RESET ? SQL_FACT_RESET : SQL_FACT_SET,
        .is_local = scope_words(command) > 0 && command->words[0] == KW_LOCAL,
    };
    if (known_name) {
        name_clear(&command->name);
        command->name.length =
            (size_t)(stpcpy(command->name.text, known_name) - command->name.text);
    }
    note_setting(classifier, &fact, &command->name);
}

static void note_transaction_modes(struct sql_classifier *classifier)
{
    unsigned modes = classifier->command.transaction_modes;
    if (modes & MODE_ISOLATION)
        note_change(classifier, false, "default_transaction_isolation");
    if (modes & MODE_READ_ONLY)
        note_change(classifier, false, "default_transaction_read_only");
    if (modes & MODE_DEFERRABLE)
        note_change(classifier, false, "default_transaction_deferrable");
}

/* The forms that have neither = nor TO. False if it is none of them. */
static bool end_special_form(struct sql_classifier *classifier)
{
    const struct sql_command *command = &classifier->command;
    const enum sql_keyword *words = command->words + scope_words(command);
    unsigned count = command->count - scope_words(command);
    if (words[0] == KW_TIME && words[1] == KW_ZONE)
        note_change(classifier, words[2] == KW_LOCAL || words[2] == KW_DEFAULT, "timezone");
    else if (words[0] == KW_SESSION && words[1] == KW_AUTHORIZATION)
        note_change(classifier, words[2] == KW_DEFAULT, "session_authorization");
    else if (words[0] == KW_SESSION && words[1] == KW_CHARACTERISTICS)
        note_transaction_modes(classifier);
    else if (words[0] == KW_XML && words[1] == KW_OPTION)
        note_change(classifier, false, "xmloption");
    else if (command->verb == KW_RESET && words[0] == KW_TRANSACTION)
        note_change(classifier, true, "transaction_isolation");
    else if (words[0] == KW_NAMES)
        note_change(classifier, count == 1 || words[1] == KW_DEFAULT, "client_encoding");
    else if (words[0] == KW_SCHEMA)
        note_change(classifier, false, "search_path");
    else if (words[0] == KW_ROLE)
        note_change(classifier, false, "role");
    else
        return words[0] == KW_TRANSACTION || words[0] == KW_CONSTRAINTS;
    return true;
}

static void end_set(struct sql_classifier *classifier)
{
    const struct sql_command *command = &classifier->command;
    if (command->assigns && !command->garbled)
        note_change(classifier, command->value == KW_DEFAULT, NULL);
    else if (end_special_form(classifier) || command->words[0] == KW_LOCAL)
        return;
    else /* a syntax error, unless it is a piece from which a DO builds the statement */
        sql_flag(classifier, classifier->level > 0 ? SQL_DOUBT : SQL_SETTINGS);
}

static void note_plain(struct sql_classifier *classifier, uint32_t flags, enum sql_fact_kind kind,
                       const struct sql_name *name)
{
    sql_flag(classifier, flags);
    note_fact(classifier, &(struct sql_fact){ .kind = kind }, name);
}

/* Whether the words are ALL, or PREPARE ALL. */
static bool is_for_all(const struct sql_command *command)
{
    return command->words[command->count == 2] == KW_ALL;
}

static void command_end(struct sql_classifier *classifier)
{
    struct sql_command *command = &classifier->command;
    const struct sql_name *name = &command->name;
    switch (command->verb) {
    case KW_SET:
        end_set(classifier);
        break;
    case KW_RESET:
        if (is_for_all(command))
            note_plain(classifier, SQL_SETTINGS | SQL_RESETS, SQL_FACT_RESET_ALL, NULL);
        else if (!end_special_form(classifier))
            note_change(classifier, true, NULL);
        break;
    case KW_DISCARD:
        if (is_for_all(command))
            note_plain(classifier, SQL_SETTINGS | SQL_RESETS, SQL_FACT_DISCARD_ALL, NULL);
        break;
    case KW_SHOW:
        classifier->findings->pool_command |= classifier->level == 0 &&
                                              strncmp(name->text, "pool_", strlen("pool_")) == 0 &&
                                              !strchr(name->text, '.');
        break;
    case KW_PREPARE:
        note_plain(classifier, SQL_PREPARE | SQL_WRITES, SQL_FACT_PREPARE, name);
        break;
    case KW_EXECUTE:
        note_plain(classifier, SQL_EXECUTE, SQL_FACT_EXECUTE, name);
        break;
    case KW_DEALLOCATE:
        if (is_for_all(command))
            note_plain(classifier, 0, SQL_FACT_DEALLOCATE_ALL, NULL);
        else
            note_plain(classifier, 0, SQL_FACT_DEALLOCATE, name);
        break;
    case KW_CALL:
        if (!name->inexact)
            note_plain(classifier, 0, SQL_FACT_CALL, name);
        break;
    case KW_LOAD:
        sql_flag(classifier, SQL_LOAD);
        break;
    default:
        break;
    }
    command->verb = KW_NONE;
}

static void command_feed(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_command *command = &classifier->command;
    bool is_string = term->token->type == SQL_TOKEN_STRING;
    if (command->verb == KW_SET) {
        feed_set(classifier, term);
    } else if (command->verb == KW_LOAD) {
        /* Anything else is a variable called load. A % stands for format()'s argument. */
        if (is_string || term->symbol == '%')
            command_end(classifier);
        command->verb = KW_NONE;
    } else if (command->verb == KW_PREPARE && command->words[0] == KW_TRANSACTION && is_string) {
        command->verb = KW_NONE;
    } else if (has_all_words(command, term)) {
        command_end(classifier);
    } else {
        collect_word(classifier, term);
    }
}

/*
 * Calls: the arguments of set_config(name, value, is_local) and currval(name).
 * An argument is understood if it is one literal or parameter, amid parentheses and casts that
 * cannot change it.
 */

enum { NAME, VALUE, IS_LOCAL, ARGUMENT_COUNT };

/* Begin after the opening parenthesis; feed before the depth changes. */
static void call_begin(struct sql_classifier *classifier, bool is_currval)
{
    if (classifier->call_count == SQL_MAX_NESTED_CALLS)
        sql_flag(classifier, SQL_DOUBT);
    else
        classifier->calls[classifier->call_count++] =
            (struct sql_call){ .depth = classifier->depth, .is_currval = is_currval };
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
    if (token->type == SQL_TOKEN_STRING) {
        if (call->argument == NAME)
            name_append(&call->name, token, classifier->findings->encoding);
        return call->argument == IS_LOCAL && spells_true(token->text) ? ARGUMENT_TRUE
                                                                      : ARGUMENT_STRING;
    }
    if (token->type == SQL_TOKEN_PARAMETER && parameters_are_bound(classifier)) {
        unsigned long number = strtoul(token->text, NULL, 10);
        call->parameters[call->argument] = (uint16_t)number;
        return number >= 1 && number <= UINT16_MAX ? ARGUMENT_PARAMETER : ARGUMENT_OTHER;
    }
    if (term->meaning.keyword == KW_TRUE)
        return ARGUMENT_TRUE;
    return term->meaning.keyword == KW_NULL ? ARGUMENT_NULL : ARGUMENT_OTHER;
}

static void read_argument(struct sql_classifier *classifier, struct sql_call *call,
                          const struct sql_term *term)
{
    enum sql_argument_kind *kind = &call->kinds[call->argument];
    /* Its first argument, a table, then stands for the sequences that the table owns. */
    if (call->is_currval && *kind == ARGUMENT_EMPTY && term->meaning.traits & TRAIT_SERIAL) {
        call->depth = classifier->depth + 1;
        return;
    }
    if (call->argument == VALUE)
        check_for_pg_temp(classifier, term->token);
    if ((term->meaning.traits & TRAIT_LOSSLESS_CAST) ||
        (term->symbol && strchr("():.", term->symbol)))
        return;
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
    note_fact(classifier, &fact, has_literal_name ? &call->name : NULL);
}

static void end_set_config(struct sql_classifier *classifier, struct sql_call *call)
{
    struct sql_fact fact = {
        .kind = SQL_FACT_SET_CONFIG,
        .is_local = call->kinds[IS_LOCAL] == ARGUMENT_TRUE,
        .name_parameter = parameter_of(call, NAME),
        .value_parameter = parameter_of(call, VALUE),
        .local_parameter = parameter_of(call, IS_LOCAL),
        .value_is_null = call->kinds[VALUE] == ARGUMENT_NULL,
    };
    /* In a string, a % may stand for format()'s argument. */
    bool has_literal_name = call->kinds[NAME] == ARGUMENT_STRING && !strchr(call->name.text, '%');
    if (!has_literal_name && !fact.name_parameter) {
        sql_flag(classifier, (fact.is_local ? 0 : SQL_SETTINGS | SQL_DOUBT) |
                                 (fact.value_is_null ? SQL_RESETS : 0));
        return;
    }
    if (!fact.name_parameter && !fact.value_parameter && !fact.local_parameter)
        fact.kind = fact.value_is_null ? SQL_FACT_RESET : SQL_FACT_SET;
    note_setting(classifier, &fact, &call->name);
}

static void call_feed(struct sql_classifier *classifier, const struct sql_term *term)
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
        if (call->is_currval)
            end_currval(classifier, call);
        else
            end_set_config(classifier, call);
    } else if (at_top && term->symbol == ',' && call->argument + 1 < ARGUMENT_COUNT) {
        call->argument++;
    } else {
        read_argument(classifier, call, term);
    }
}

/* The statement ends within calls, as a piece from which a DO builds one may. */
static void calls_abandon(struct sql_classifier *classifier)
{
    for (unsigned i = 0; i < classifier->call_count; i++) {
        if (classifier->calls[i].is_currval)
            note_fact(classifier, &(struct sql_fact){ .kind = SQL_FACT_CURRVAL }, NULL);
        else
            sql_flag(classifier, SQL_DOUBT);
    }
}

/* Statements: each token is judged by the statement's verb and by the token before it. */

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
        command_end(classifier);
    if (classifier->call_count > 0)
        calls_abandon(classifier);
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
    sql_flag(classifier, verb->verb_flags | (verb->traits & TRAIT_QUIET_VERB ? 0 : SQL_WRITES));
    command_begin(classifier, verb->keyword);
    if (classifier->level == 0) {
        findings->statements++;
        findings->pool_command |= verb->keyword == KW_PGPOOL;
        findings->unbatchable |= !(verb->traits & TRAIT_QUERY_VERB);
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
            command_begin(classifier, KW_EXECUTE);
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
    if ((meaning->traits & TRAIT_LOGIN_OBJECT) && classifier->statement.in_update_target)
        sql_flag(classifier, SQL_LOGINS);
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
            call_begin(classifier, previous->traits & TRAIT_CURRVAL);
    }
}

static void note_database(struct sql_classifier *classifier, const struct sql_token *token)
{
    struct sql_name name = { 0 };
    name_append(&name, token, classifier->findings->encoding);
    name.inexact = false; /* a wrong name only closes some idle backends */

    note_fact(classifier, &(struct sql_fact){ .kind = SQL_FACT_DATABASE }, &name);
}

/* The words after CREATE, ALTER or DROP. It errs toward naming a database too many. */
static void see_definition(struct sql_classifier *classifier, const struct sql_term *term)
{
    static const struct sql_token template = { .type = SQL_TOKEN_WORD,
                                               .text = "template1",
                                               .length = 9 };
    struct sql_statement *statement = &classifier->statement;
    enum sql_keyword keyword = term->meaning.keyword;
    if (statement->awaits_object) {
        sql_flag(classifier, term->meaning.traits & TRAIT_LOGIN_OBJECT ? SQL_LOGINS : 0);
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
        call_feed(classifier, &term);
    if (classifier->command.verb != KW_NONE)
        command_feed(classifier, &term);
    if (statement->awaits_object || statement->is_about_database)
        see_definition(classifier, &term);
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
