/* A pool_hba.conf either loads or says why not, and what loads can be matched against. */
#include "config/hba.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const sa_family_t families[] = { AF_UNIX, AF_INET, AF_INET6 };
    const char *path;
    struct problems problems = { 0 };
    struct files *files = fuzz_files(span_of(data, size), &path);
    struct hba *hba = hba_load(files, (struct hba_file){ .path = path }, &problems);
    files_free(files);
    REQUIRE((hba == NULL) == (problems.errors > 0));
    for (size_t i = 0; hba && i < 2 * ARRAY_LENGTH(families); i++) {
        struct sockaddr_storage address = { .ss_family = families[i / 2] };
        struct hba_client client = { .address = (struct sockaddr *)&address,
                                     .tls = i % 2,
                                     .user = "ann",
                                     .database = "db",
                                     .host_name = i % 2 ? "a.example" : NULL };
        struct hba_decision decision = hba_match(hba, &client);
        REQUIRE(decision.outcome == HBA_MATCH || decision.method == HBA_REJECT);
    }
    hba_free(hba);
    problems_free(&problems);
    return 0;
}
