#include "sql/sql_result.h"

#include "base/hash.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

void sql_result_free(struct sql_result *result)
{
    free(result->facts);
    name_set_clear(&result->names);
    *result = (struct sql_result){ 0 };
}

uint64_t sql_setting_mask(const char *name)
{
    if (strcasecmp(name, "role") == 0 || strcasecmp(name, "session_authorization") == 0)
        return SQL_MASK_OF_ROLE;
    /* Only its ASCII start is the same in every encoding. */
    char folded[SQL_MAX_IDENTIFIER];
    size_t size = 0;
    for (; size < sizeof folded && name[size] && isascii(name[size]); size++)
        folded[size] = (char)tolower(name[size]);
    uint64_t hash = hash_unseeded(0, span_of(folded, size));
    uint64_t mask = strcasecmp(name, "application_name") == 0 ? SQL_MASK_OF_NAME : 0;
    for (int i = 0; i < 4; i++, hash /= 62)
        mask |= (uint64_t)1 << hash % 62;
    return mask;
}

bool sql_value_names_default(const char *name, struct span value)
{
    return strcasecmp(name, "datestyle") == 0 && span_mentions(value, "default");
}

bool sql_setting_affects_parsing(const char *name)
{
    static const char *const names[] = {
        "array_nulls",
        "backslash_quote",
        "client_encoding",
        "datestyle",
        "intervalstyle",
        "lc_monetary",
        "standard_conforming_strings",
        "timezone",
        "timezone_abbreviations",
        "transform_null_equals",
        "xmloption",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

bool sql_setting_needs_no_right(const char *name)
{
    static const char *const names[] = {
        "application_name",
        "client_encoding",
        "client_min_messages",
        "datestyle",
        "default_transaction_deferrable",
        "default_transaction_isolation",
        "default_transaction_read_only",
        "extra_float_digits",
        "idle_in_transaction_session_timeout",
        "intervalstyle",
        "lock_timeout",
        "search_path",
        "statement_timeout",
        "timezone",
        "work_mem",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}
