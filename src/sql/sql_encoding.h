/*
 * sql_encoding.h - make a client's text safe for a lexer that looks at single bytes.
 * In some encodings the second byte of a character can look like a backslash or a letter.
 */
#pragma once

#include "base/span.h"

/* Client encodings, as far as they differ to a lexer. */
enum sql_encoding {
    SQL_ENCODING_UTF8,
    SQL_ENCODING_ASCII_SAFE, /* any other in which a byte below 128 is always ASCII */
    SQL_ENCODING_SJIS,
    SQL_ENCODING_SJIS_2004,
    SQL_ENCODING_DOUBLE_BYTE, /* BIG5, GBK, UHC, GB18030 */
    SQL_ENCODING_JOHAB,
};

/* From the name that the server reports as client_encoding. */
enum sql_encoding sql_encoding_from_name(const char *name);

static inline bool sql_encoding_needs_masking(enum sql_encoding encoding)
{
    return encoding >= SQL_ENCODING_SJIS;
}

/* Where the last chunk ended. All zero is between characters. */
struct sql_mask {
    uint8_t held; /* a first byte that has not been written yet */
    uint8_t bytes_left;
};

/*
 * Copies `in`, with the high bit set in every byte that is not an ASCII character.
 * `out` needs room for one byte more than `in`. Returns the size written.
 */
size_t sql_mask_characters(struct sql_mask *mask, enum sql_encoding encoding, struct span in,
                           uint8_t *out);
