/* The first byte chooses the options, the second a chunk size. Chunks must change nothing. */
#include "sql/sql_access.h"
#include "sql/sql_scan.h"
#include "support.h"

static void require_same(const struct sql_result *a, const struct sql_result *b)
{
    REQUIRE(a->flags == b->flags && a->fingerprint == b->fingerprint &&
            a->fact_count == b->fact_count && a->names.count == b->names.count &&
            a->is_exact == b->is_exact && a->block == b->block);
    for (size_t i = 0; i < a->fact_count; i++)
        REQUIRE(a->facts[i].kind == b->facts[i].kind &&
                strcmp(a->facts[i].name, b->facts[i].name) == 0 &&
                strcmp(a->facts[i].value, b->facts[i].value) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{

    if (size < 2)
        return 0;
    const struct sql_scan_options options = {
        .encoding = (data[0] >> 1) % (SQL_ENCODING_JOHAB + 1),
        .backslash_escapes = data[0] & 1,

    };
    struct span text = span_of(data + 2, size - 2);
    struct sql_result whole = sql_scan_text(text, &options);
    REQUIRE(whole.fact_count <= SQL_MAX_FACTS);
    REQUIRE(!(whole.flags & SQL_BATCHABLE) || (whole.flags == SQL_BATCHABLE && !whole.facts));

    /* Two passes judge a read. What the one lets go alone, the other must not take for a block. */
    sql_access_of_routine(text);
    if (sql_access_of_text(text, &options, NULL) == ACCESS_READS)
        REQUIRE(whole.block == SQL_BLOCK_STAYS && !(whole.flags & (SQL_COPY | SQL_LISTEN)));

    struct span first = sql_first_statement(text, &options);
    REQUIRE(first.size == 0 || (first.data == text.data && first.size <= text.size &&
                                first.data[first.size - 1] == ';'));

    struct sql_result routine = sql_scan_routine(text, &options);
    REQUIRE(!(routine.flags & ~(SQL_EFFECTS | SQL_WRITES)));
    sql_result_free(&routine);

    struct sql_scan scan;
    memset(&scan, data[1], sizeof scan);
    sql_scan_init(&scan, &options);
    for (size_t chunk = data[1] % 16 + 1; text.size > 0; text = span_after(text, chunk)) {
        chunk = chunk < text.size ? chunk : text.size;
        sql_scan_feed(&scan, span_of(text.data, chunk));
    }
    struct sql_result chunked = sql_scan_finish(&scan);
    require_same(&whole, &chunked);
    sql_result_free(&whole);
    sql_result_free(&chunked);
    return 0;
}
