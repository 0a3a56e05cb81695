#include "hooks/refusal.h"

#include "base/utf8.h"
#include "wire/message.h"

#include <stdio.h>
#include <stdlib.h>

#define MARK "refused by a hook of droverd with "
#define CAPITALS_AND_DIGITS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define PLAIN CAPITALS_AND_DIGITS "abcdefghijklmnopqrstuvwxyz ,:_-"

enum { SQLSTATE_LENGTH = SQLSTATE_SIZE - 1 };

/* A setting's name may have any number of dotted parts, but the server cuts each at 63 bytes. */
enum { BYTES_PER_PART = 20 };

/* Drivers fail on a message that they cannot decode, as after a cut within a character. */
static void make_decodable(char *text, bool in_utf8)
{
    char *to = text;
    while (*text) {
        unsigned code;
        size_t size = utf8_decode((const unsigned char *)text, &code);
        if (size == 1 || (size && in_utf8))
            to = (char *)memmove(to, text, size) + size;
        else
            *to++ = '?';
        text += size ? size : 1;
    }
    *to = '\0';
}

void refusal_make(struct hook_refusal *refusal, const char *sqlstate, const char *format,
                  va_list args)
{
    if (refusal_is_made(refusal))
        return;
    bool is_valid =
        strspn(sqlstate, CAPITALS_AND_DIGITS) == SQLSTATE_LENGTH && !sqlstate[SQLSTATE_LENGTH];
    memcpy(refusal->sqlstate, is_valid ? sqlstate : "XX000", SQLSTATE_SIZE);
    (void)vsnprintf(refusal->message, sizeof refusal->message, format, args);
    make_decodable(refusal->message, true);
}

void refusal_write_command(struct buffer *sql, const struct hook_refusal *refusal, bool takes_sql)
{
    buffer_printf(sql, "%s" MARK "%s ", takes_sql ? "SELECT '" : "SHOW \"", refusal->sqlstate);
    for (const char *at = refusal->message; *at; at++) {
        if (!takes_sql && (at - refusal->message) % BYTES_PER_PART == 0)
            buffer_append_text(sql, "\".\"");
        if (strchr(PLAIN, *at))
            buffer_append_byte(sql, (uint8_t)*at);
        else
            buffer_printf(sql, "%%%02X", (uint8_t)*at);
    }
    write_text(sql, takes_sql ? "!'::pg_catalog.int4" : "!\"");
}

bool refusal_read_error(struct span fields, bool in_utf8, struct hook_refusal *out)
{
    const char *at = strstr(error_field(fields, 'M'), MARK), *code = error_field(fields, 'C');
    if (!at || (strcmp(code, "22P02") != 0 && strcmp(code, "42704") != 0))
        return false;
    at += strlen(MARK);
    if (strspn(at, CAPITALS_AND_DIGITS) != SQLSTATE_LENGTH || at[SQLSTATE_LENGTH] != ' ')
        return false;
    *out = (struct hook_refusal){ 0 };
    memcpy(out->sqlstate, at, SQLSTATE_LENGTH);
    at += SQLSTATE_LENGTH + 1;
    for (size_t size = 0; *at && *at != '!' && size < sizeof out->message - 1; size++) {
        at += at[0] == '.' && at[1];
        bool is_escape = at[0] == '%' && at[1] && at[2];
        out->message[size] =
            (char)(is_escape ? strtol((char[]){ at[1], at[2], '\0' }, NULL, 16) : *at);
        at += is_escape ? 3 : 1;
    }
    make_decodable(out->message, in_utf8);
    return *at == '!';
}
