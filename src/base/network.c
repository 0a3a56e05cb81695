#include "base/network.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

struct network {
    int family;
    uint8_t bytes[sizeof(struct in6_addr)];
    unsigned long bits;
};

static bool parse(const char *text, struct network *out)
{
    char host[INET6_ADDRSTRLEN] = { 0 };
    size_t size = strcspn(text, "/");
    if (size >= sizeof host)
        return false;
    memcpy(host, text, size);
    out->family = strchr(host, ':') ? AF_INET6 : AF_INET;
    unsigned long all_bits = out->family == AF_INET ? 32 : 128;
    out->bits = all_bits;
    if (text[size]) {
        const char *length = text + size + 1;
        if (!length[0] || length[strspn(length, "0123456789")])
            return false;
        out->bits = strtoul(length, NULL, 10);
    }
    return out->bits <= all_bits && inet_pton(out->family, host, out->bytes) == 1;
}

bool network_is_valid(const char *text)
{
    struct network network;
    return parse(text, &network);
}

bool network_contains(const char *text, const struct sockaddr *address)
{
    struct network network;
    if (!parse(text, &network) || address->sa_family != network.family)
        return false;
    const uint8_t *bytes = address->sa_family == AF_INET
                               ? (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr
                               : ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
    size_t whole = network.bits / 8, rest = network.bits % 8;
    return memcmp(bytes, network.bytes, whole) == 0 &&
           (rest == 0 || (bytes[whole] ^ network.bytes[whole]) >> (8 - rest) == 0);
}
