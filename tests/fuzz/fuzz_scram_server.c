/*
 * Four lines: the binding, the mechanism, the first message, and the last one with a ~ for the
 * nonce. Nobody knows the password, so no input may log in.
 */
#include "support.h"
#include "wire/scram.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct scram_verifier verifier = { .salt = { .iterations = 1, .size = 16 } };
    struct span rest = span_of(data, size);
    struct scram_server server;
    struct scram_keys keys;
    struct buffer out = { 0 }, final = { 0 };
    REQUIRE(crypto_init());
    scram_server_init(&server, &verifier, false, fuzz_take_until(&rest, '\n'));
    struct span mechanism = fuzz_take_until(&rest, '\n');
    if (scram_server_first(&server, mechanism, fuzz_take_until(&rest, '\n'), &out) == SCRAM_OK) {
        buffer_append_span(&final, fuzz_take_until(&rest, '~'));
        buffer_append_span(&final, scram_whole_nonce(&server.exchange));
        buffer_append_span(&final, rest);
    }
    REQUIRE(scram_server_final(&server, buffer_span(&final), &keys, &out) != SCRAM_OK);
    REQUIRE(*server.exchange.error);
    scram_server_free(&server);
    buffer_free(&out);
    buffer_free(&final);
    return 0;
}
