#include "sql/sql_commands.h"

enum { MODE_ISOLATION = 1, MODE_READ_ONLY = 2, MODE_DEFERRABLE = 4 };

void sql_command_begin(struct sql_classifier *classifier, enum sql_keyword verb)
{
    switch (verb) {
    case KW_SET:
    case KW_RESET:
    case KW_DISCARD:
    case KW_SHOW:
    case KW_PREPARE:
    case KW_EXECUTE:
    case KW_DEALLOCATE:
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
        sql_name_clear(&command->name);
    if (term->is_name || continues)
        sql_name_append(&command->name, term->token, classifier->findings->encoding);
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

/* One item, perhaps after a minus; or for search_path a list of them. */
static void collect_value(struct sql_command *command, const struct sql_term *term)
{
    const struct sql_token *token = term->token;
    struct sql_name *literal = &command->literal;
    bool is_item =
        (term->is_name || token->type == SQL_TOKEN_STRING || token->type == SQL_TOKEN_NUMBER) &&
        sql_token_is_plain(token);
    if (strcmp(command->name.text, "search_path") != 0) {
        bool follows_minus = command->value_tokens == 1 && strcmp(literal->text, "-") == 0 &&
                             token->type == SQL_TOKEN_NUMBER && token->text[0] != '0';
        literal->inexact |=
            command->value_tokens ? !(is_item && follows_minus) : !is_item && term->symbol != '-';
        sql_name_add_text(literal, token->text);
    } else if (command->value_tokens % 2) {
        literal->inexact |= term->symbol != ',';
    } else {
        literal->inexact |= !is_item || token->type == SQL_TOKEN_NUMBER;
        sql_name_add_text(literal, command->value_tokens ? ",'" : SQL_LIST_MARK "'");
        sql_name_add_text(literal, token->text);
        sql_name_add_text(literal, "'");
    }
}

static void feed_set(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_command *command = &classifier->command;
    enum sql_keyword keyword = term->meaning.keyword;
    sql_check_for_pg_temp(classifier, term->token);
    if (command->assigns) {
        collect_value(command, term);
        if (command->value_tokens++ == 0)
            command->value = keyword;
    } else if ((term->symbol == '=' || keyword == KW_TO || keyword == KW_FROM) &&
               command->count == scope_words(command) + 1) {
        command->assigns = true;
        command->literal.inexact = keyword == KW_FROM;
    } else {
        command->transaction_modes |= (keyword == KW_ISOLATION ? MODE_ISOLATION : 0) |
                                      (keyword == KW_ACCESS_MODE ? MODE_READ_ONLY : 0) |
                                      (keyword == KW_DEFERRABLE ? MODE_DEFERRABLE : 0);
        collect_word(classifier, term);
    }
}

static bool has_all_words(const struct sql_command *command)
{
    return (command->verb == KW_PREPARE || command->verb == KW_EXECUTE) && command->count > 0;
}

/* Of the forms that have neither = nor TO, these take DEFAULT or LOCAL after two words. */
static bool special_form_lacks_value(const struct sql_command *command)
{
    enum sql_keyword second = command->words[scope_words(command) + 1];
    return (second == KW_ZONE || second == KW_AUTHORIZATION) &&
           (command->garbled || command->count == scope_words(command) + 2);
}

static void note_change(struct sql_classifier *classifier, bool to_default, const char *known_name)
{
    struct sql_command *command = &classifier->command;
    struct sql_fact fact = {
        .kind = to_default || command->verb == KW_RESET ? SQL_FACT_RESET : SQL_FACT_SET,
        .is_local = scope_words(command) > 0 && command->words[0] == KW_LOCAL,
        .has_value = command->value_tokens > 0 && !command->literal.inexact,
    };
    memcpy(fact.value, command->literal.text, command->literal.length + 1);
    if (known_name) {
        sql_name_clear(&command->name);
        sql_name_add_text(&command->name, known_name);
    }
    /* Code may build the name, or append the value. */
    bool is_named = command->name.length && (known_name || !command->garbled);
    bool lacks_value =
        known_name ? special_form_lacks_value(command) : classifier->findings->dynamic.awaits_value;
    if (classifier->level > 0 && (fact.kind == SQL_FACT_RESET || lacks_value))
        sql_note_reset(classifier,
                       is_named ? sql_setting_mask(command->name.text) : SQL_MASK_OF_ALL,
                       fact.kind == SQL_FACT_RESET);
    sql_note_setting(classifier, &fact, &command->name);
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
    else if (words[0] == KW_TRANSACTION && words[1] == KW_SNAPSHOT)
        sql_flag(classifier, SQL_SNAPSHOT);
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

/* Code builds the name, and the value may be DEFAULT. */
static void note_local_in_pieces(struct sql_classifier *classifier)
{
    if (classifier->level == 0)
        return;
    sql_note_reset(classifier, SQL_MASK_OF_ALL, false);
    if (!strchr(classifier->command.name.text, '.'))
        sql_note_unnamed_local(classifier);
}

static void end_set(struct sql_classifier *classifier)
{
    const struct sql_command *command = &classifier->command;
    classifier->findings->dynamic.awaits_value = command->assigns && !command->value_tokens;
    if (command->assigns && !command->garbled)
        note_change(classifier, command->value == KW_DEFAULT, NULL);
    else if (end_special_form(classifier) ||
             (classifier->level > 1 && classifier->findings->dynamic.is_update))
        return;
    else if (command->words[0] == KW_LOCAL)
        note_local_in_pieces(classifier);
    else /* a syntax error, unless it is a piece from which code builds the statement */
        sql_flag(classifier, classifier->level > 0 ? SQL_DOUBT | SQL_UNREADABLE : SQL_SETTINGS);
}

static void note_plain(struct sql_classifier *classifier, uint32_t flags, enum sql_fact_kind kind,
                       const struct sql_name *name)
{
    sql_flag(classifier, flags);
    sql_note_fact(classifier, &(struct sql_fact){ .kind = kind }, name);
}

/* Whether the words are ALL, or PREPARE ALL. */
static bool is_for_all(const struct sql_command *command)
{
    return command->words[command->count == 2] == KW_ALL;
}

void sql_command_end(struct sql_classifier *classifier)
{
    struct sql_command *command = &classifier->command;
    const struct sql_name *name = &command->name;
    switch (command->verb) {
    case KW_SET:
        end_set(classifier);
        break;
    case KW_RESET:
        if (is_for_all(command) && classifier->level > 0)
            sql_note_reset(classifier, ~SQL_MASK_OF_ROLE, true);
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

    case KW_LOAD:
        sql_flag(classifier, SQL_LOAD);
        break;
    default:
        break;
    }
    command->verb = KW_NONE;
}

void sql_command_feed(struct sql_classifier *classifier, const struct sql_term *term)
{
    struct sql_command *command = &classifier->command;
    bool is_string = term->token->type == SQL_TOKEN_STRING;
    if (command->verb == KW_SET) {
        feed_set(classifier, term);
    } else if (command->verb == KW_LOAD) {
        /* Anything else is a variable called load. A % stands for format()'s argument. */
        if (is_string || term->symbol == '%')
            sql_command_end(classifier);
        command->verb = KW_NONE;
    } else if (command->verb == KW_PREPARE && command->words[0] == KW_TRANSACTION && is_string) {
        command->verb = KW_NONE;
        classifier->findings->result.ends_block = true;
        classifier->findings->result.rolls_back = true; /* it keeps settings, unless it fails */
    } else if (has_all_words(command)) {
        sql_command_end(classifier);
    } else {
        collect_word(classifier, term);
    }
}
