/* A userlist.txt either loads or says why not, and never yields an empty secret. */
#include "config/userlist.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path;
    struct problems problems = { 0 };
    struct files *files = fuzz_files(span_of(data, size), &path);
    struct passwd_table *table = userlist_load(files, path, &problems);
    files_free(files);
    REQUIRE((table == NULL) == (problems.errors > 0));
    const struct secret *secret = table ? passwd_find(table, "ann") : NULL;
    REQUIRE(!secret || (*secret->text && passwd_lists(table, "ann")));
    passwd_free(table);
    problems_free(&problems);
    return 0;
}
