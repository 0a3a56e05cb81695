#include "sql/sql_findings.h"

#include "base/utf8.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

/* A string in a body is mere data unless it is given to EXECUTE or DO. */
static bool is_data(const struct sql_classifier *classifier)
{
    const struct sql_dynamic *dynamic = &classifier->findings->dynamic;
    return classifier->level > 1 && !dynamic->is_open && !dynamic->in_do;
}

/* What stands here runs only when a later statement reaches it. */
static bool is_being_defined(const struct sql_classifier *classifier)
{
    const struct sql_statement *statement = &classifier->statement;
    return classifier->level > 0 ? classifier->findings->body == BODY_IS_DEFINED
                                 : statement->verb == KW_CREATE && statement->is_inert;
}

void sql_flag(struct sql_classifier *classifier, uint32_t flags)
{
    static const uint32_t invisible = SQL_RESETS | SQL_LOAD | SQL_SEED | SQL_LASTVAL | SQL_DOUBT |
                                      SQL_UNREADABLE | SQL_LOGINS | SQL_DEFINES | SQL_DEFINES_CODE;
    struct sql_findings *findings = classifier->findings;
    if (classifier->level == 0) {
        findings->result.flags |= flags;
        return;
    }
    if (flags & SQL_UNREADABLE && findings->body == BODY_IS_DEFINED)
        sql_note_reset(classifier, SQL_MASK_OF_ALL, false);
    findings->result.defines_lasting |= flags & SQL_LASTING && findings->body == BODY_IS_DEFINED;
    /* It may take away statements of the protocol's. */
    if (flags & SQL_DEALLOCATE)
        flags |= SQL_OPAQUE;
    if (findings->body == BODY_RUNS)
        flags &= invisible;
    else if (findings->body == BODY_IS_DEFINED)
        flags = flags & SQL_EFFECTS ? SQL_DEFINES_CODE : 0;
    else
        flags &= SQL_EFFECTS | SQL_WRITES;
    if (!is_data(classifier))
        findings->result.flags |= flags;
}

void sql_note_reset(struct sql_classifier *classifier, uint64_t mask, bool is_plain)
{
    struct sql_findings *findings = classifier->findings;
    if (is_data(classifier))
        return;
    if (!is_plain)
        mask &= ~SQL_MASK_OF_NAME;
    if (is_being_defined(classifier)) {
        findings->result.defined_resets |= mask;
        findings->result.flags |= SQL_DEFINES_CODE;
    } else if (is_plain) {
        findings->result.resets |= mask;
    } else {
        findings->result.may_reset |= mask;
    }
}

void sql_note_unnamed_local(struct sql_classifier *classifier)
{
    if (is_being_defined(classifier))
        sql_flag(classifier, SQL_DEFINES_CODE);
    else if (!is_data(classifier))
        classifier->findings->result.may_seed = true;
}

void sql_mention(struct sql_classifier *classifier, uint32_t key)
{
    struct sql_findings *findings = classifier->findings;
    bool is_inert = classifier->statement.is_inert ||
                    (classifier->level > 0 && findings->body == BODY_IS_DEFINED);
    if (!is_data(classifier))
        name_set_add(&findings->result.names, key | (is_inert ? NAME_IS_INERT : 0));
}

bool sql_token_is_plain(const struct sql_token *token)
{
    /* The server would write other numbers in its own way. */
    if (token->type == SQL_TOKEN_NUMBER) {
        const char *dot = strchr(token->text, '.');
        return !token->inexact &&
               (token->text[0] != '0' || token->length == 1 || dot == token->text + 1) &&
               (!dot || (dot[1] && !strchr(dot + 1, '.')));
    }
    for (size_t i = 0; i < token->length; i++)
        if (token->text[i] < ' ' || token->text[i] > '~' || strchr("'\\", token->text[i]))
            return false;
    return !token->inexact && (token->type == SQL_TOKEN_STRING ||
                               (token->length > 0 && token->length <= SQL_MAX_IDENTIFIER));
}

void sql_name_add_text(struct sql_name *name, const char *text)
{
    size_t length = strlen(text);
    name->inexact |= length > SQL_MAX_TEXT - name->length;
    if (name->inexact)
        return;
    memcpy(name->text + name->length, text, length + 1);
    name->length += length;
}

void sql_name_clear(struct sql_name *name)
{
    name->length = 0;
    name->inexact = false;
    name->text[0] = '\0';
}

void sql_name_append(struct sql_name *name, const struct sql_token *token,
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

void sql_note_fact(struct sql_classifier *classifier, struct sql_fact *fact,
                   const struct sql_name *name)
{
    struct sql_result *result = &classifier->findings->result;
    if (classifier->level > 0 && fact->kind != SQL_FACT_CURRVAL) {
        if ((fact->kind != SQL_FACT_SET && fact->kind != SQL_FACT_RESET) || fact->is_local)
            return;
        fact->kind = SQL_FACT_MAY_SET;
        fact->has_value = false;
    }
    if (name) {
        memcpy(fact->name, name->text, name->length + 1);
        if (name->inexact)
            sql_flag(classifier, SQL_DOUBT);
    }
    /* Only custom settings are missing from pg_settings. */
    if (fact->kind == SQL_FACT_MAY_SET && !strchr(fact->name, '.'))
        return;
    bool once_will_do = fact->kind == SQL_FACT_MAY_SET || fact->kind == SQL_FACT_CURRVAL;
    if ((once_will_do && !is_news(result, fact)) || add_fact(result, fact))
        return;
    result->flags |= SQL_DOUBT;
    /* Nobody will look whether a Bind gives it NULL. */
    if (fact->kind == SQL_FACT_SET_CONFIG)
        result->may_reset = SQL_MASK_OF_ALL;
}

void sql_note_setting(struct sql_classifier *classifier, struct sql_fact *fact,
                      struct sql_name *name)
{
    for (size_t i = 0; i < name->length; i++)
        if (name->text[i] >= 'A' && name->text[i] <= 'Z')
            name->text[i] |= 0x20;
    if (fact->kind == SQL_FACT_SET &&
        sql_value_names_default(name->text, span_of_text(fact->value)))
        sql_note_reset(classifier, sql_setting_mask(name->text), true);
    if (strcmp(name->text, "seed") == 0)
        sql_flag(classifier, SQL_SEED);
    if (strcmp(name->text, "temp_buffers") == 0 && classifier->findings->body == BODY_IS_STORED)
        classifier->findings->result.flags |= SQL_TEMP_BUFFERS;
    if (fact->kind == SQL_FACT_RESET || fact->value_is_null)
        sql_flag(classifier, SQL_RESETS);
    if (!fact->is_local)
        sql_flag(classifier,
                 classifier->level > 0 && strchr(name->text, '.') ? SQL_CUSTOM : SQL_SETTINGS);
    if (!fact->is_local || fact->name_parameter ||
        classifier->findings->result.flags & SQL_RESETS || sql_setting_affects_parsing(name->text))
        sql_note_fact(classifier, fact, name);
}

void sql_check_for_pg_temp(struct sql_classifier *classifier, const struct sql_token *token)
{
    if (token->type == SQL_TOKEN_STRING && strcasestr(token->text, "pg_temp"))
        sql_flag(classifier, SQL_TEMP);
}
