#include "sql/sql_encoding.h"

#include <strings.h>

enum sql_encoding sql_encoding_from_name(const char *name)
{
    static const struct {
        const char *name;
        enum sql_encoding encoding;
    } known[] = {
        { "UTF8", SQL_ENCODING_UTF8 },
        { "UNICODE", SQL_ENCODING_UTF8 }, /* the one alias that the server reports unchanged */
        { "SJIS", SQL_ENCODING_SJIS },
        { "SHIFT_JIS_2004", SQL_ENCODING_SJIS_2004 },
        { "BIG5", SQL_ENCODING_DOUBLE_BYTE },
        { "GBK", SQL_ENCODING_DOUBLE_BYTE },
        { "UHC", SQL_ENCODING_DOUBLE_BYTE },
        { "GB18030", SQL_ENCODING_DOUBLE_BYTE }, /* its four-byte characters are two such pairs */
        { "JOHAB", SQL_ENCODING_JOHAB },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(known); i++)
        if (strcasecmp(name, known[i].name) == 0)
            return known[i].encoding;
    return SQL_ENCODING_ASCII_SAFE;
}

static uint8_t bytes_after(enum sql_encoding encoding, uint8_t first)
{
    bool is_sjis = encoding == SQL_ENCODING_SJIS || encoding == SQL_ENCODING_SJIS_2004;
    if (first < 0x80 || (is_sjis && first >= 0xA1 && first <= 0xDF))
        return 0;
    return encoding == SQL_ENCODING_JOHAB && first == 0x8F ? 2 : 1;
}

/* The server converts before it parses, and these two characters come out as ASCII. */
static uint8_t ascii_twin(enum sql_encoding encoding, uint8_t first, uint8_t second)
{
    if (encoding != SQL_ENCODING_SJIS_2004 || first != 0x81)
        return 0;
    if (second == 0x5F)
        return '\\';
    return second == 0xB0 ? '~' : 0;
}

size_t sql_mask_characters(struct sql_mask *mask, enum sql_encoding encoding, struct span in,
                           uint8_t *out)
{
    size_t size = 0;
    for (size_t i = 0; i < in.size; i++) {
        uint8_t c = in.data[i];
        if (mask->bytes_left == 0) {
            mask->bytes_left = bytes_after(encoding, c);
            if (mask->bytes_left > 0)
                mask->held = c;
            else
                out[size++] = c;
            continue;
        }
        uint8_t twin = ascii_twin(encoding, mask->held, c);
        if (mask->held && !twin)
            out[size++] = mask->held;
        out[size++] = twin ? twin : c | 0x80;
        mask->held = 0;
        mask->bytes_left--;
    }
    return size;
}
