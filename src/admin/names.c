#include "admin/names.h"

#include "base/utf8.h"

#include <stdio.h>

enum { ESCAPE_SIZE = sizeof "\\xNN" - 1 };

static struct shown_name escape(const char *name, bool for_terminal)
{
    struct shown_name shown;
    char *out = shown.text;
    const unsigned char *at = (const unsigned char *)name;
    while (*at && out + ESCAPE_SIZE < shown.text + sizeof shown.text) {
        unsigned code;
        size_t size = utf8_decode(at, &code);
        if (size && !(for_terminal ? utf8_is_control(code) : at[0] == '\\' && at[1] == 'x')) {
            out = mempcpy(out, at, size);
            at += size;
        } else {
            out += snprintf(out, ESCAPE_SIZE + 1, "\\x%02x", *at++);
        }
    }
    *out = '\0';
    return shown;
}

struct shown_name name_show(const char *name)
{
    return escape(name, false);
}

struct shown_name name_tame(const char *text)
{
    return escape(text, true);
}
