/* The input is the start of a proxy's connection. How it arrives must not change the outcome. */
#include "io/proxy_header.h"
#include "support.h"

#include <sys/param.h>

static enum framing parse_first(struct span input, size_t size, struct proxy_header *header)
{
    uint8_t *exact = fuzz_copy(span_of(input.data, size));
    enum framing framing = proxy_header_parse(span_of(exact, size), header);
    free(exact);
    return framing;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    struct proxy_header header, again;
    enum framing whole = parse_first(input, size, &header);
    size_t needed = whole == FRAMING_OK ? header.size : size;
    REQUIRE(needed <= size);
    for (size_t part = 0; part < MIN(needed, 128); part++) {
        enum framing framing = parse_first(input, part, &again);
        REQUIRE(framing == FRAMING_SHORT || (framing == FRAMING_INVALID && whole == framing));
    }
    if (whole != FRAMING_OK)
        return 0;
    REQUIRE(parse_first(input, header.size - 1, &again) == FRAMING_SHORT);
    REQUIRE(parse_first(input, header.size, &again) == FRAMING_OK && again.size == header.size);
    REQUIRE(address_port(&again.source) == address_port(&header.source));

    struct address proxy = { .v4 = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
    struct address client = proxy_header_client(&header, &proxy);
    REQUIRE(client.any.sa_family == AF_INET || client.any.sa_family == AF_INET6);
    REQUIRE(!address_is_local(&client));
    return 0;
}
