#include "config/settings_value.h"

#include "base/clock.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

struct unit {
    const char *name;
    int64_t size;
};

/* Largest first. */
static const struct unit time_units[] = {
    { "d", 86400 * US_PER_S },
    { "h", 3600 * US_PER_S },
    { "min", 60 * US_PER_S },
    { "s", US_PER_S },
    { "ms", US_PER_MS },
    { "us", 1 },
    { 0 },
};
static const struct unit byte_units[] = {
    { "TB", INT64_C(1) << 40 }, { "GB", 1 << 30 }, { "MB", 1 << 20 },
    { "kB", 1 << 10 },          { "B", 1 },        { 0 },
};
static const struct unit no_units[] = { { 0 } };

static const struct unit *units_of(const struct setting *setting)
{
    if (setting->type == TYPE_TIME)
        return time_units;
    return setting->type == TYPE_BYTES ? byte_units : no_units;
}

static bool starts(struct span text, const char *word)
{
    return text.size > 0 && strncasecmp((const char *)text.data, word, text.size) == 0;
}

static bool is_word(struct span text, const char *word)
{
    return text.size == strlen(word) && starts(text, word);
}

/* The next item that is not blank. */
static bool next_item(const char **rest, char separator, struct span *item)
{
    while (**rest) {
        const char *end = strchrnul(*rest, separator);
        *item = without_blanks(span_of(*rest, (size_t)(end - *rest)));
        *rest = *end ? end + 1 : end;
        if (item->size > 0)
            return true;
    }
    return false;
}

bool value_parse_bool(const char *text, bool *value)
{
    struct span word = without_blanks(span_of_text(text));
    bool yes =
        starts(word, "true") || starts(word, "yes") || is_word(word, "on") || is_word(word, "1");
    bool no = starts(word, "false") || starts(word, "no") || is_word(word, "0") ||
              (word.size > 1 && starts(word, "off"));
    if (yes || no)
        *value = yes;
    return yes || no;
}

/* As in pgpool-II and PostgreSQL, 0x starts a hexadecimal whole number and 0 an octal one. */
static bool parse_quantity(const struct setting *setting, const char *text, double *quantity)
{
    char *end = NULL;
    double number = (double)strtoll(text, &end, 0);
    if (*end == '.' || *end == 'e' || *end == 'E')
        number = strtod(text, &end);
    if (end == text)
        return false;
    int64_t scale = setting->unit ? setting->unit : 1;
    struct span suffix = without_blanks(span_of_text(end));
    if (suffix.size > 0) {
        const struct unit *unit = units_of(setting);
        while (unit->name && !is_word(suffix, unit->name))
            unit++;
        if (!unit->name)
            return false;
        scale = unit->size;
    }
    *quantity = number * (double)scale;
    return *quantity >= (double)setting->min && *quantity <= (double)setting->max;
}

static bool parse_number(const struct setting *setting, const char *text, void *field)
{
    double quantity = 0;
    if (!parse_quantity(setting, text, &quantity))
        return false;
    int64_t rounded = (int64_t)quantity;
    /* 0 often means "never", which a small value must not turn into. */
    if (quantity - (double)rounded >= 0.5 || (rounded == 0 && quantity > 0))
        rounded++;
    if (setting->in_whole_units)
        rounded = roundup(rounded, setting->unit);
    if (setting->type == TYPE_REAL)
        *(double *)field = quantity;
    else if (value_size(setting) == sizeof(int64_t))
        *(int64_t *)field = rounded;
    else
        *(int *)field = (int)rounded;
    return true;
}

static bool parse_choice(const struct setting *setting, struct span word, int *value)
{
    for (const struct choice *choice = setting->choices; choice->name; choice++) {
        if (is_word(word, choice->name)) {
            *value = choice->value;
            return true;
        }
    }
    return false;
}

static bool parse_flags(const struct setting *setting, const char *text, unsigned *field)
{
    unsigned flags = 0;
    struct span item;
    while (next_item(&text, setting->separator, &item)) {
        int flag = 0;
        if (!parse_choice(setting, item, &flag))
            return false;
        flags |= (unsigned)flag;
    }
    /* No flag at all is a value only where it has a name, which then comes first. */
    if (flags == 0 && setting->choices[0].value != 0)
        return false;
    *field = flags;
    return true;
}

static const char *keep_text(const struct setting *setting, struct span text, const char *directory,
                             struct settings *owner)
{
    bool is_relative = setting->is_path && text.size > 0 && text.data[0] != '/';
    return settings_printf(owner, "%s%s%.*s", is_relative ? directory : "", is_relative ? "/" : "",
                           (int)text.size, (const char *)text.data);
}

static void parse_list(const struct setting *setting, const char *text, const char *directory,
                       struct settings *owner, struct string_list *list)
{
    size_t count = 0;
    struct span item;
    for (const char *rest = text; next_item(&rest, setting->separator, &item);)
        count++;
    *list = (struct string_list){ .items = settings_allocate(owner, count * sizeof(char *)) };
    while (list->items && next_item(&text, setting->separator, &item))
        list->items[list->count++] = keep_text(setting, item, directory, owner);
}

bool value_parse(const struct setting *setting, const char *text, const char *directory,
                 struct settings *owner, void *field)
{
    bool on = false;
    switch (setting->type) {
    case TYPE_BOOL:
        return value_parse_bool(text, field);
    case TYPE_CHOICE:
        if (setting->takes_boolean && value_parse_bool(text, &on))
            text = on ? "on" : "off";
        return parse_choice(setting, without_blanks(span_of_text(text)), field);
    case TYPE_FLAGS:
        return parse_flags(setting, text, field);
    case TYPE_STRING:
    case TYPE_PASSWORD:
        *(const char **)field = keep_text(setting, span_of_text(text), directory, owner);
        return true;
    case TYPE_LIST:
        parse_list(setting, text, directory, owner, field);
        return true;
    default:
        return parse_number(setting, text, field);
    }
}

size_t value_size(const struct setting *setting)
{
    static const size_t sizes[] = {
        [TYPE_BOOL] = sizeof(bool),
        [TYPE_REAL] = sizeof(double),
        [TYPE_TIME] = sizeof(int64_t),
        [TYPE_BYTES] = sizeof(int64_t),
        [TYPE_STRING] = sizeof(char *),
        [TYPE_PASSWORD] = sizeof(char *),
        [TYPE_LIST] = sizeof(struct string_list),
    };
    assert(setting->type < ARRAY_LENGTH(sizes));
    return sizes[setting->type] ? sizes[setting->type] : sizeof(int);
}

void value_copy(const struct setting *setting, const void *from, struct settings *owner, void *to)
{
    if (setting->type == TYPE_STRING || setting->type == TYPE_PASSWORD) {
        *(const char **)to = settings_printf(owner, "%s", *(const char *const *)from);
    } else if (setting->type == TYPE_LIST) {
        const struct string_list *list = from;
        struct string_list copy = { .items =
                                        settings_allocate(owner, list->count * sizeof(char *)) };
        for (; copy.items && copy.count < list->count; copy.count++)
            copy.items[copy.count] = settings_printf(owner, "%s", list->items[copy.count]);
        *(struct string_list *)to = copy;
    } else {
        memcpy(to, from, value_size(setting));
    }
}

static void show_quantity(const struct setting *setting, int64_t quantity, struct buffer *out)
{
    const struct unit *unit = units_of(setting);
    while (quantity % unit->size != 0)
        unit++;
    buffer_printf(out, "%" PRId64 "%s", quantity / unit->size, quantity ? unit->name : "");
}

static void show_choice(const struct setting *setting, int value, struct buffer *out)
{
    const struct choice *choice = setting->choices;
    while (choice->name && choice->value != value)
        choice++;
    assert(choice->name);
    buffer_append_text(out, choice->name);
}

static void show_flags(const struct setting *setting, unsigned flags, struct buffer *out)
{
    if (flags == 0)
        show_choice(setting, 0, out);
    for (unsigned flag = 1; flags != 0; flag <<= 1) {
        if (!(flags & flag))
            continue;
        flags &= ~flag;
        show_choice(setting, (int)flag, out);
        if (flags != 0)
            buffer_append_byte(out, (uint8_t)setting->separator);
    }
}

static void show_list(const struct setting *setting, const struct string_list *list,
                      struct buffer *out)
{
    for (size_t i = 0; i < list->count; i++) {
        if (i > 0)
            buffer_printf(out, "%c ", setting->separator);
        buffer_append_text(out, list->items[i]);
    }
}

void value_show(const struct setting *setting, const void *field, struct buffer *out)
{
    switch (setting->type) {
    case TYPE_BOOL:
        buffer_append_text(out, *(const bool *)field ? "on" : "off");
        break;
    case TYPE_INT:
        buffer_printf(out, "%d", *(const int *)field);
        break;
    case TYPE_MODE:
        buffer_printf(out, "0%03o", *(const unsigned *)field);
        break;
    case TYPE_REAL:
        buffer_printf(out, "%g", *(const double *)field);
        break;
    case TYPE_TIME:
    case TYPE_BYTES:
        show_quantity(setting, *(const int64_t *)field, out);
        break;
    case TYPE_CHOICE:
        show_choice(setting, *(const int *)field, out);
        break;
    case TYPE_FLAGS:
        show_flags(setting, *(const unsigned *)field, out);
        break;
    case TYPE_STRING:
    case TYPE_PASSWORD:
        buffer_append_text(out, *(const char *const *)field);
        break;
    case TYPE_LIST:
        show_list(setting, field, out);
        break;
    }
}

static void describe_choices(const struct choice *choices, const char *last, struct buffer *out)
{
    for (const struct choice *choice = choices; choice->name; choice++) {
        const char *before = choice[1].name ? ", " : last;
        buffer_printf(out, "%s%s", choice == choices ? "" : before, choice->name);
    }
}

void value_describe(const struct setting *setting, struct buffer *out)
{
    switch (setting->type) {
    case TYPE_BOOL:
        buffer_append_text(out, "on or off");
        break;
    case TYPE_INT:
    case TYPE_REAL:
        buffer_printf(out, "a %snumber from %" PRId64 " to %" PRId64,
                      setting->type == TYPE_INT ? "whole " : "", setting->min, setting->max);
        break;
    case TYPE_MODE:
        buffer_append_text(out, "an octal mode with its leading 0, up to 0777");
        break;
    case TYPE_TIME:
        buffer_printf(out, "%sseconds, or a number with us, ms, s, min, h or d, from 0 to ",
                      setting->unit == US_PER_MS ? "milli" : "");
        show_quantity(setting, setting->max, out);
        break;
    case TYPE_BYTES:
        buffer_append_text(out, "bytes, or a number with kB, MB, GB or TB, from ");
        show_quantity(setting, setting->min, out);
        buffer_append_text(out, " to ");
        show_quantity(setting, setting->max, out);
        break;
    case TYPE_CHOICE:
        describe_choices(setting->choices, " or ", out);
        break;
    case TYPE_FLAGS:
        buffer_append_text(out, "one or more of ");
        describe_choices(setting->choices, " and ", out);
        buffer_printf(out, ", separated by '%c'", setting->separator);
        break;
    case TYPE_STRING:
    case TYPE_PASSWORD:
        buffer_append_text(out, setting->is_path ? "a path" : "text");
        break;
    case TYPE_LIST:
        buffer_printf(out, "a list, separated by '%c'", setting->separator);
        break;
    }
}
