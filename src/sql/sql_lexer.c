/*
 * Each state is a function that takes what it can of [next, end), which is never empty, and
 * returns where it stopped. One that takes nothing must change the state.
 */
#include "sql/sql_lexer.h"

enum state {
    BETWEEN_TOKENS,
    IN_WORD,
    AFTER_U_AMPERSAND,
    IN_NUMBER,
    AFTER_NUMBER_E,
    AFTER_DASH,
    AFTER_SLASH,
    IN_LINE_COMMENT,
    IN_COMMENT,
    AFTER_COMMENT_STAR,
    AFTER_COMMENT_SLASH,
    IN_QUOTES,
    AFTER_BACKSLASH,
    IN_ESCAPE_DIGITS,
    AFTER_QUOTE,
    AFTER_STRING, /* which goes on if a newline and a quote follow */
    AFTER_STRING_DASH,
    AFTER_STRING_COMMENT,
    AFTER_DOLLAR,
    IN_PARAMETER,
    IN_OPENING_TAG,
    IN_DOLLAR_QUOTES,
    IN_CLOSING_TAG,
};

enum escape_style { NO_ESCAPES, C_ESCAPES, UNICODE_ESCAPES };

typedef const uint8_t *cursor;

static bool is_digit(uint8_t c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(uint8_t c)
{
    return (uint8_t)((c | 0x20) - 'a') < 26 || c == '_' || c >= 0x80;
}

static bool is_newline(uint8_t c)
{
    return c == '\n' || c == '\r';
}

static bool is_space(uint8_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r') || c == '\0';
}

/* Each byte that may be part of a word, in lower case; zero for the others. */
static char folded[256];

__attribute__((constructor)) static void fill_folded(void)
{
    for (unsigned c = 0; c < sizeof folded; c++)
        if (is_letter((uint8_t)c) || is_digit((uint8_t)c) || c == '$')
            folded[c] = (char)(c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

static void begin_token(struct sql_lexer *lexer, enum sql_token_type type, enum state state)
{
    lexer->token.type = type;
    lexer->token.length = 0;
    lexer->token.inexact = false;
    lexer->state = state;
}

static void append(struct sql_lexer *lexer, const void *bytes, size_t size)
{
    struct sql_token *token = &lexer->token;
    if (lexer->inner && token->type == SQL_TOKEN_STRING)
        sql_lexer_feed(lexer->inner, span_of(bytes, size));
    if (size > SQL_MAX_TEXT - token->length) {
        size = SQL_MAX_TEXT - token->length;
        token->inexact = true;
    }
    memcpy(token->text + token->length, bytes, size);
    token->length += size;
}

static void append_byte(struct sql_lexer *lexer, uint8_t c)
{
    append(lexer, &c, 1);
}

static void end_token(struct sql_lexer *lexer)
{
    if (lexer->inner && lexer->token.type == SQL_TOKEN_STRING)
        sql_lexer_finish(lexer->inner);
    lexer->token.text[lexer->token.length] = '\0';
    lexer->state = BETWEEN_TOKENS;
    lexer->on_token(lexer, &lexer->token);
}

static void emit_symbol(struct sql_lexer *lexer, uint8_t c)
{
    begin_token(lexer, SQL_TOKEN_SYMBOL, BETWEEN_TOKENS);
    lexer->token.text[lexer->token.length++] = (char)c;
    end_token(lexer);
}

static void open_quotes(struct sql_lexer *lexer, uint8_t quote, enum escape_style style)
{
    begin_token(lexer, quote == '"' ? SQL_TOKEN_QUOTED_NAME : SQL_TOKEN_STRING, IN_QUOTES);
    lexer->escape_style = style;
    lexer->high_surrogate = 0;
}

static uint8_t closing_quote(const struct sql_lexer *lexer)
{
    return lexer->token.type == SQL_TOKEN_STRING ? '\'' : '"';
}

/* A word of one letter may be the prefix of a literal. */
static cursor end_word(struct sql_lexer *lexer, cursor next)
{
    char prefix = lexer->token.length == 1 ? lexer->token.text[0] : '\0';
    if (*next == '\'' && (prefix == 'e' || prefix == 'b' || prefix == 'x')) {
        open_quotes(lexer, '\'', prefix == 'e' ? C_ESCAPES : NO_ESCAPES);
        return next + 1;
    }
    if (*next == '&' && prefix == 'u') {
        lexer->state = AFTER_U_AMPERSAND;
        return next + 1;
    }
    end_token(lexer);
    return next;
}

static cursor in_word(struct sql_lexer *lexer, cursor next, cursor end)
{
    struct sql_token *token = &lexer->token;
    size_t length = token->length;
    for (char c; next < end && (c = folded[*next]); next++)
        if (length < SQL_MAX_TEXT)
            token->text[length++] = c;
    token->length = length;
    return next < end ? end_word(lexer, next) : end;
}

static cursor between_tokens(struct sql_lexer *lexer, cursor next, cursor end)
{
    while (is_space(*next))
        if (++next == end)
            return end;
    uint8_t c = *next;
    if (is_letter(c)) {
        begin_token(lexer, SQL_TOKEN_WORD, IN_WORD);
        return in_word(lexer, next, end);
    }
    if (is_digit(c)) {
        begin_token(lexer, SQL_TOKEN_NUMBER, IN_NUMBER);
        return next;
    }
    if (c == '\'' || c == '"')
        open_quotes(lexer, c, c == '\'' && lexer->backslash_escapes ? C_ESCAPES : NO_ESCAPES);
    else if (c == '$')
        lexer->state = AFTER_DOLLAR;
    else if (c == '-')
        lexer->state = AFTER_DASH;
    else if (c == '/')
        lexer->state = AFTER_SLASH;
    else
        emit_symbol(lexer, c);
    return next + 1;
}

static cursor after_u_ampersand(struct sql_lexer *lexer, cursor next)
{
    if (*next == '\'' || *next == '"') {
        open_quotes(lexer, *next, UNICODE_ESCAPES);
        return next + 1;
    }
    end_token(lexer);
    emit_symbol(lexer, '&');
    return next;
}

static cursor in_number(struct sql_lexer *lexer, cursor next, cursor end)
{
    cursor start = next;
    while (next < end && (is_digit(*next) || *next == '.'))
        next++;
    append(lexer, start, (size_t)(next - start));
    if (next == end)
        return end;
    if ((*next | 0x20) == 'e') {
        lexer->state = AFTER_NUMBER_E;
        return next + 1;
    }
    end_token(lexer);
    return next;
}

/* Before version 15, PostgreSQL lets a word or an E'' string touch a number. */
static cursor after_number_e(struct sql_lexer *lexer, cursor next)
{
    if (is_digit(*next)) {
        lexer->token.inexact = true;
        lexer->state = IN_NUMBER;
    } else {
        end_token(lexer);
        begin_token(lexer, SQL_TOKEN_WORD, IN_WORD);
        append_byte(lexer, 'e');
    }
    return next;
}

static cursor after_dash_or_slash(struct sql_lexer *lexer, cursor next)
{
    bool dash = lexer->state == AFTER_DASH;
    if (*next != (dash ? '-' : '*')) {
        emit_symbol(lexer, dash ? '-' : '/');
        return next;
    }
    lexer->state = dash ? IN_LINE_COMMENT : IN_COMMENT;
    lexer->comment_depth = 1;
    return next + 1;
}

static cursor in_line_comment(struct sql_lexer *lexer, cursor next, cursor end, enum state then)
{
    while (!is_newline(*next))
        if (++next == end)
            return end;
    lexer->state = then;
    return next;
}

static cursor in_comment(struct sql_lexer *lexer, cursor next, cursor end)
{
    while (*next != '*' && *next != '/')
        if (++next == end)
            return end;
    lexer->state = *next == '*' ? AFTER_COMMENT_STAR : AFTER_COMMENT_SLASH;
    return next + 1;
}

static cursor after_comment_mark(struct sql_lexer *lexer, cursor next)
{
    bool closing = lexer->state == AFTER_COMMENT_STAR;
    lexer->state = IN_COMMENT;
    if (*next != (closing ? '/' : '*'))
        return next;
    if (!closing)
        lexer->comment_depth++;
    else if (--lexer->comment_depth == 0)
        lexer->state = BETWEEN_TOKENS;
    return next + 1;
}

static cursor find(cursor next, cursor end, uint8_t c)
{
    cursor found = memchr(next, c, (size_t)(end - next));
    return found ? found : end;
}

static cursor in_quotes(struct sql_lexer *lexer, cursor next, cursor end)
{
    uint8_t quote = closing_quote(lexer);
    cursor stop = lexer->escape_style == NO_ESCAPES ? find(next, end, quote) : next;
    while (stop < end && *stop != quote && *stop != '\\')
        stop++;
    append(lexer, next, (size_t)(stop - next));
    if (stop == end)
        return end;
    lexer->state = *stop == quote ? AFTER_QUOTE : AFTER_BACKSLASH;
    return stop + 1;
}

static void expect_digits(struct sql_lexer *lexer, uint8_t base, uint8_t count, bool is_character)
{
    lexer->state = IN_ESCAPE_DIGITS;
    lexer->digit_base = base;
    lexer->digits_left = count;
    lexer->code_is_character = is_character;
    lexer->code = 0;
}

static cursor after_backslash(struct sql_lexer *lexer, cursor next)
{
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    uint8_t c = *next;
    if (lexer->escape_style == UNICODE_ESCAPES && c != '\\') {
        expect_digits(lexer, 16, c == '+' ? 6 : 4, true);
        return c == '+' ? next + 1 : next;
    }
    if (c >= '0' && c <= '7') {
        expect_digits(lexer, 8, 3, false);
        return next;
    }
    if (c == 'x') {
        expect_digits(lexer, 16, 2, false);
    } else if (c == 'u' || c == 'U') {
        expect_digits(lexer, 16, c == 'u' ? 4 : 8, true);
    } else {
        const char *letter = memchr(letters, c, sizeof letters - 1);
        append_byte(lexer, letter ? (uint8_t)controls[letter - letters] : c);
        lexer->state = IN_QUOTES;
    }
    return next + 1;
}

static void append_character(struct sql_lexer *lexer, uint32_t code)
{
    if (code >> 10 == 0xD800 >> 10) {
        lexer->high_surrogate = code;
        return;
    }
    if (code >> 10 == 0xDC00 >> 10)
        code = 0x10000 + ((lexer->high_surrogate & 0x3FF) << 10) + (code & 0x3FF);
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    append_byte(lexer, (uint8_t)(more ? 0xFF80 >> more | code >> 6 * more : code));
    while (more-- > 0)
        append_byte(lexer, 0x80 | (code >> 6 * more & 0x3F));
}

static void end_escape(struct sql_lexer *lexer)
{
    bool bare_x = !lexer->code_is_character && lexer->digit_base == 16 && lexer->digits_left == 2;
    if (lexer->code >= 0x80 && lexer->encoding != SQL_ENCODING_UTF8)
        lexer->token.inexact = true;
    if (lexer->code_is_character)
        append_character(lexer, lexer->code);
    else
        append_byte(lexer, bare_x ? 'x' : (uint8_t)lexer->code);
    lexer->state = IN_QUOTES;
}

static cursor in_escape_digits(struct sql_lexer *lexer, cursor next)
{
    uint8_t letter = (uint8_t)((*next | 0x20) - 'a');
    unsigned digit = is_digit(*next) ? *next - (unsigned)'0' : letter + 10U;
    if (lexer->digits_left == 0 || digit >= lexer->digit_base) {
        end_escape(lexer);
        return next;
    }
    lexer->code = lexer->code * lexer->digit_base + digit;
    lexer->digits_left--;
    return next + 1;
}

static cursor after_quote(struct sql_lexer *lexer, cursor next)
{
    if (*next == closing_quote(lexer)) {
        append_byte(lexer, *next);
        lexer->state = IN_QUOTES;
        return next + 1;
    }
    lexer->saw_newline = false;
    if (lexer->token.type == SQL_TOKEN_STRING)
        lexer->state = AFTER_STRING;
    else
        end_token(lexer);
    return next;
}

static cursor after_string(struct sql_lexer *lexer, cursor next)
{
    if (is_space(*next)) {
        lexer->saw_newline |= is_newline(*next);
    } else if (*next == '-') {
        lexer->state = AFTER_STRING_DASH;
    } else if (*next == '\'' && lexer->saw_newline) {
        lexer->state = IN_QUOTES;
    } else {
        end_token(lexer);
        return next;
    }
    return next + 1;
}

static cursor after_string_dash(struct sql_lexer *lexer, cursor next)
{
    if (*next == '-') {
        lexer->state = AFTER_STRING_COMMENT;
    } else {
        end_token(lexer);
        emit_symbol(lexer, '-');
    }
    return next;
}

static cursor after_dollar(struct sql_lexer *lexer, cursor next)
{
    if (is_digit(*next)) {
        begin_token(lexer, SQL_TOKEN_PARAMETER, IN_PARAMETER);
    } else {
        lexer->tag[0] = '$';
        lexer->tag_length = 1;
        lexer->state = IN_OPENING_TAG;
    }
    return next;
}

static cursor in_parameter(struct sql_lexer *lexer, cursor next)
{
    if (!is_digit(*next)) {
        end_token(lexer);
        return next;
    }
    append_byte(lexer, *next);
    return next + 1;
}

static cursor in_opening_tag(struct sql_lexer *lexer, cursor next)
{
    if (!folded[*next]) {
        emit_symbol(lexer, '$');
        return next;
    }
    if (lexer->tag_length < sizeof lexer->tag)
        lexer->tag[lexer->tag_length++] = (char)*next;
    else
        lexer->lost = true;
    if (*next == '$')
        begin_token(lexer, SQL_TOKEN_STRING, IN_DOLLAR_QUOTES);
    return next + 1;
}

static cursor in_dollar_quotes(struct sql_lexer *lexer, cursor next, cursor end)
{
    cursor dollar = find(next, end, '$');
    append(lexer, next, (size_t)(dollar - next));
    if (dollar < end) {
        lexer->state = IN_CLOSING_TAG;
        lexer->tag_matched = 0;
    }
    return dollar;
}

static cursor in_closing_tag(struct sql_lexer *lexer, cursor next)
{
    if (*next != (uint8_t)lexer->tag[lexer->tag_matched]) {
        append(lexer, lexer->tag, lexer->tag_matched);
        lexer->state = IN_DOLLAR_QUOTES;
        return next;
    }
    if (++lexer->tag_matched == lexer->tag_length)
        end_token(lexer);
    return next + 1;
}

static cursor step(struct sql_lexer *lexer, cursor next, cursor end)
{
    switch ((enum state)lexer->state) {
    case BETWEEN_TOKENS:
        return between_tokens(lexer, next, end);
    case IN_WORD:
        return in_word(lexer, next, end);
    case AFTER_U_AMPERSAND:
        return after_u_ampersand(lexer, next);
    case IN_NUMBER:
        return in_number(lexer, next, end);
    case AFTER_NUMBER_E:
        return after_number_e(lexer, next);
    case AFTER_DASH:
    case AFTER_SLASH:
        return after_dash_or_slash(lexer, next);
    case IN_LINE_COMMENT:
        return in_line_comment(lexer, next, end, BETWEEN_TOKENS);
    case IN_COMMENT:
        return in_comment(lexer, next, end);
    case AFTER_COMMENT_STAR:
    case AFTER_COMMENT_SLASH:
        return after_comment_mark(lexer, next);
    case IN_QUOTES:
        return in_quotes(lexer, next, end);
    case AFTER_BACKSLASH:
        return after_backslash(lexer, next);
    case IN_ESCAPE_DIGITS:
        return in_escape_digits(lexer, next);
    case AFTER_QUOTE:
        return after_quote(lexer, next);
    case AFTER_STRING:
        return after_string(lexer, next);
    case AFTER_STRING_DASH:
        return after_string_dash(lexer, next);
    case AFTER_STRING_COMMENT:
        return in_line_comment(lexer, next, end, AFTER_STRING);
    case AFTER_DOLLAR:
        return after_dollar(lexer, next);
    case IN_PARAMETER:
        return in_parameter(lexer, next);
    case IN_OPENING_TAG:
        return in_opening_tag(lexer, next);
    case IN_DOLLAR_QUOTES:
        return in_dollar_quotes(lexer, next, end);
    case IN_CLOSING_TAG:
        return in_closing_tag(lexer, next);
    }
    return end;
}

void sql_lexer_init(struct sql_lexer *lexer, enum sql_encoding encoding, bool backslash_escapes,
                    sql_token_handler *on_token, void *owner)
{
    lexer->on_token = on_token;
    lexer->owner = owner;
    lexer->inner = NULL;
    lexer->lost = false;
    lexer->encoding = encoding;
    lexer->backslash_escapes = backslash_escapes;
    lexer->state = BETWEEN_TOKENS;
}

void sql_lexer_feed(struct sql_lexer *lexer, struct span chunk)
{
    if (chunk.size == 0)
        return;
    for (cursor next = chunk.data, end = next + chunk.size; next < end;)
        next = step(lexer, next, end);
}

void sql_lexer_finish(struct sql_lexer *lexer)
{
    /* After a newline only comments and strings, closed or not, are still open. */
    if (lexer->state != BETWEEN_TOKENS)
        sql_lexer_feed(lexer, span_of("\n", 1));
    enum state state = lexer->state;
    if (state == IN_QUOTES || state == AFTER_STRING || state == IN_DOLLAR_QUOTES)
        end_token(lexer);
    lexer->state = BETWEEN_TOKENS;
}
