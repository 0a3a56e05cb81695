#include "relay/temp_buffers.h"

#include <strings.h>

/* Anywhere in the text or the arguments: to be wrong costs only a login. */
static bool is_named_in(struct span bytes)
{
    static const char name[] = "temp_buffers";
    for (size_t at = 0; at + strlen(name) <= bytes.size; at++)
        if ((bytes.data[at] | ' ') == name[0] &&
            strncasecmp((const char *)bytes.data + at, name, strlen(name)) == 0)
            return true;
    return false;
}

bool temp_buffers_change_backend(struct client *client, const struct message *request)
{
    if (client->lease->state != LEASE_UNUSED || !is_named_in(request->body))
        return false;
    backend_close(lease_end(client->lease),
                  "it has used temporary tables, so temp_buffers is fixed");
    client_requeue(client);
    return true;
}
