#include "wire/fields.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* The same thing in two releases. */
struct older {
    int32_t node;
    bool dropped;
    char user[NAME_SIZE];
    uint16_t count;
};

struct newer {
    char user[NAME_SIZE];
    uint64_t added, count;
    int32_t node;
};

static const struct member older_members[] = { MEMBER(struct older, node),
                                               MEMBER(struct older, dropped),
                                               MEMBER(struct older, user),
                                               MEMBER(struct older, count),
                                               { 0 } };
static const struct member newer_members[] = { MEMBER(struct newer, user),
                                               MEMBER(struct newer, added),
                                               MEMBER(struct newer, count),
                                               MEMBER(struct newer, node),
                                               { 0 } };

static void members_may_be_added_dropped_moved_and_widened(void **state)
{
    (void)state;
    struct buffer bytes = { 0 };
    fields_put_members(&bytes, older_members, &(struct older){ -1, true, "app", 40000 });
    struct newer newer = { .added = 7 };
    fields_get_members(buffer_span(&bytes), newer_members, &newer);
    assert_string_equal(newer.user, "app");
    assert_int_equal(newer.added, 0);
    assert_int_equal(newer.count, 40000);
    assert_true(newer.node == -1);
    buffer_free(&bytes);
}

/* Released programs read these very bytes. */
static void the_form_is_fixed(void **state)
{
    (void)state;
    static const char expected[] = "n\0\0\0\0\10\0\0\0\0\0\0\1\2t\0\0\0\0\3ab";
    struct buffer bytes = { 0 };
    fields_put_number(&bytes, "n", 0x102);
    fields_put_text(&bytes, "t", "ab");
    assert_true(span_equal(buffer_span(&bytes), span_of(expected, sizeof expected)));
    buffer_free(&bytes);
}

static void a_field_that_is_cut_off_is_missing(void **state)
{
    (void)state;
    struct buffer bytes = { 0 };
    fields_put_text(&bytes, "name", "value");
    for (size_t size = 0; size < buffer_size(&bytes); size++)
        assert_int_equal(fields_get(span_of(buffer_span(&bytes).data, size), "name").size, 0);
    assert_string_equal(fields_get_text(buffer_span(&bytes), "name"), "value");
    buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_may_be_added_dropped_moved_and_widened),
        cmocka_unit_test(the_form_is_fixed),
        cmocka_unit_test(a_field_that_is_cut_off_is_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
