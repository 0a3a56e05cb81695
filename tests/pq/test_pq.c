/* libdrover-pq, through the public headers alone. Run it with scripts/with-postgres. */
#include "fixture.h"

int main(void)
{
    Suite *suite = suite_create("pq");
    add_own_tests(add_pq_case(suite, "own"));
    add_pool_tests(add_pq_case(suite, "pool"));
    add_group_tests(add_pq_case(suite, "group"));
    add_group_stop_tests(add_pq_case(suite, "stop"));
    add_setup_tests(add_pq_case(suite, "setup"));
    add_server_tests(add_pq_case(suite, "server"));
    add_column_tests(add_pq_case(suite, "column"));
    return run_suite(suite);
}
