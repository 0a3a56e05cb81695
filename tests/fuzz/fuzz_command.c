/* Any text has a verb, which blanks around it do not change; any name can be shown. */
#include "admin/names.h"
#include "base/utf8.h"
#include "console/command.h"
#include "support.h"

static void check_name(const char *name)
{
    struct shown_name shown = name_tame(name_show(name).text);
    for (const unsigned char *at = (const unsigned char *)shown.text; *at;) {
        unsigned code;
        size_t size = utf8_decode(at, &code);
        REQUIRE(size && !utf8_is_control(code));
        at += size;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char argument[NAME_SIZE], again[NAME_SIZE];
    enum verb verb = command_parse(span_of(data, size), argument);
    REQUIRE(verb < VERB_COUNT && strnlen(argument, NAME_SIZE) < NAME_SIZE);
    if (verb == VERB_KILL_CLIENT)
        REQUIRE(argument[0] && strspn(argument, "0123456789") == strlen(argument));

    char value[COMMAND_VALUE_SIZE];
    REQUIRE(command_parse_pgbouncer(span_of(data, size), again, value) < VERB_COUNT &&
            strnlen(value, sizeof value) < sizeof value);

    struct buffer padded = { 0 };
    buffer_append_text(&padded, "/* ; */ ");
    buffer_append(&padded, data, size);
    buffer_append_text(&padded, "\n;");
    REQUIRE(command_parse(buffer_span(&padded), again) == verb && strcmp(argument, again) == 0);
    check_name(buffer_text(&padded));
    buffer_free(&padded);
    return 0;
}
