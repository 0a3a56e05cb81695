/* User maps, then a form feed, then rules that use them: each as droverd and as PgBouncer reads it.
 */
#include "config/hba.h"
#include "config/ident.h"
#include "support.h"

#include <sys/un.h>

static bool is_nobody(const char *name, const void *context)
{
    (void)name, (void)context;
    return false;
}

static void load(struct span maps, struct span rules, bool is_pgbouncer)
{
    struct hba_file file = { .is_pgbouncer = is_pgbouncer };
    struct problems problems = { 0 };
    struct files *files = fuzz_files(maps, &file.path);
    struct ident *ident = ident_load(files, file.path, is_pgbouncer, &problems);
    files_free(files);
    REQUIRE((ident == NULL) == (problems.errors > 0));
    file.ident = ident;
    files = fuzz_files(rules, &file.path);
    struct hba *hba = hba_load(files, file, &problems);
    files_free(files);

    struct sockaddr_un address = { .sun_family = AF_UNIX };
    struct hba_client client = { .address = (struct sockaddr *)&address,
                                 .user = "ann",
                                 .database = "db" };
    const char *map = hba ? hba_match(hba, &client).map : NULL;
    REQUIRE(!map ||
            (ident_has_map(ident, map) && !ident_allows(ident, map, "ann", is_nobody, NULL)));
    hba_free(hba);
    ident_free(ident);
    problems_free(&problems);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span rules = span_of(data, size), maps = fuzz_take_until(&rules, '\f');
    load(maps, rules, false);
    load(maps, rules, true);
    return 0;
}
