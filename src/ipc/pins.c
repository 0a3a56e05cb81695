#include "ipc/pins.h"

const char *pin_name(int bit)
{
    static const char *const names[] = {
        "prepare", "listen",  "advisory_lock", "temporary_object", "held_cursor",
        "load",    "setseed", "unknown_state", "startup_option",   "shared_snapshot",
    };
    _Static_assert(ARRAY_LENGTH(names) == PIN_REASONS && PIN_SNAPSHOT == 1 << (PIN_REASONS - 1),
                   "each pin needs a name");
    return names[bit];
}

void pins_describe(uint32_t pins, struct buffer *out)
{
    for (int bit = 0; bit < PIN_REASONS; bit++)
        if (pins >> bit & 1)
            buffer_printf(out, "%s%s", pins & ((1U << bit) - 1) ? "," : "", pin_name(bit));
}
