#include "sql/sql_result.h"

#include <stdlib.h>
#include <strings.h>

void sql_result_free(struct sql_result *result)
{
    free(result->facts);
    name_set_clear(&result->names);
    *result = (struct sql_result){ 0 };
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
