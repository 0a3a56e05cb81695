/*
 * The whole engine, between four clients and a server that the input directs. No reply may reach
 * another client, no transaction may be shared, nobody may hang, and nothing may be left over.
 *
 * The first line's letter chooses a setup (relay/engines.c). Each further line is an actor, a verb
 * and a body. All then runs until it is still, unless the actor is a capital letter.
 *
 *   a-d    a client, which logs in as ann when it first sends a message
 *   0-3    one of the server's connections; what it sends out of turn is a lie
 *   l s p  the server's script for logins, statements, and the pooler's own statements
 *   t      milliseconds pass: the square of the verb    r  reload to the setup that the verb names
 *   *      the line before, eight times more            e  the first engine's time is up
 *   x      stop at once
 *
 * A verb is the type of a message, or: ! bare bytes, - close, _ stop or resume reading, and for a
 * client + log in with these parameters, @ connect and send bare bytes, ? cancel, . end its output.
 * In a body | is a NUL, \ makes a control code of the next byte, ^ is 40,000 blanks, and ~ is the
 * client's tag.
 */
#include "base/clock.h"
#include "io/socket_owner.h"
#include "relay/engines.h"
#include "relay/server.h"
#include "support.h"
#include "wire/startup.h"

#include <sys/socket.h>
#include <unistd.h>

enum { CLIENT_COUNT = 4, MAX_LINES = 200, PAD_SIZE = 40000, MAX_PADS = 24, REPEATS = 8 };
enum { FIRST_NUMBER = 1, LAST_NUMBER = 0xfd };

struct visitor {
    struct peer peer;
    uint8_t number; /* in its tags; each connection has its own */
    bool bare;      /* what it has sent may end within a message */
    bool greeted;   /* it began with a startup packet, so all that it gets is messages */
    uint64_t key;
};

/* The last one brings the cancel requests. */
static struct visitor visitors[CLIENT_COUNT + 1];
static uint8_t last_number;
static unsigned pads;

static void take_reply(struct visitor *visitor, const struct message *reply)
{
    struct reader reader = reader_over(reply->body);
    if (reply->type == 'K') {
        visitor->key = (uint64_t)read_u32(&reader) << 32;
        visitor->key |= read_u32(&reader);
    }
    for (struct span rest = reply->body, tag; (tag = tag_find(rest)).size;) {
        bool reply_is_its_own = tag.data[TAG_SIZE - 1] == visitor->number;
        REQUIRE(reply_is_its_own);
        rest = span_after(rest, (size_t)(tag.data - rest.data) + TAG_SIZE);
    }
}

static bool visitor_exchange(struct visitor *visitor)
{
    if (!peer_exchange(&visitor->peer))
        return false;
    if (!visitor->greeted || server_has_lied())
        buffer_free(&visitor->peer.in);
    for (struct message reply; peer_peek(&visitor->peer, &reply);) {
        take_reply(visitor, &reply);
        buffer_consume(&visitor->peer.in, message_bytes(&reply).size);
    }
    if (visitor->peer.at_end)
        peer_close(&visitor->peer);
    return true;
}

static void settle(void)
{
    /* The engine may have work of its own, such as a timer, that a second turn shows. */
    for (int still = 0; still < 2; still++) {
        bool moved = server_exchange();
        for (size_t i = 0; i < ARRAY_LENGTH(visitors); i++)
            moved |= visitor_exchange(&visitors[i]);
        engines_turn();
        if (moved)
            still = -1;
    }
}

static void append_body(struct buffer *out, struct span body, uint8_t number)
{
    static uint8_t pad[PAD_SIZE];
    for (size_t i = 0; i < body.size; i++) {
        uint8_t byte = body.data[i];
        if (byte == '\\' && i + 1 < body.size) {
            buffer_append_byte(out, body.data[++i] & 0x1f);
        } else if (byte == '^' && pads++ < MAX_PADS) {
            buffer_append(out, memset(pad, ' ', sizeof pad), sizeof pad);
        } else if (byte == '~' && number) {
            buffer_printf(out, TAG_MARK "%c", number);
        } else {
            buffer_append_byte(out, byte == '|' || byte == (uint8_t)TAG_MARK[0] ? 0 : byte);
        }
    }
}

static void append_message(struct buffer *out, uint8_t type, struct span body, uint8_t number)
{
    buffer_append_byte(out, type);
    size_t mark = message_begin(out, 0);
    append_body(out, body, number);
    message_end(out, mark);
}

static void arrive(struct visitor *visitor)
{
    peer_close(&visitor->peer);
    last_number = last_number < LAST_NUMBER ? last_number + 1 : FIRST_NUMBER;
    *visitor = (struct visitor){ .number = last_number };
    engines_serve(peer_open(&visitor->peer), (unsigned)(visitor - visitors));
}

static void log_in(struct visitor *visitor, struct span parameters)
{
    arrive(visitor);
    visitor->greeted = true;
    size_t mark = message_begin(&visitor->peer.out, 0);
    write_u32(&visitor->peer.out, PROTOCOL_3_0);
    append_body(&visitor->peer.out, parameters, 0);
    message_end(&visitor->peer.out, mark);
}

static void direct_client(struct visitor *visitor, uint8_t verb, struct span body)
{
    struct peer *peer = &visitor->peer;
    if (verb == '+') {
        log_in(visitor, body);
    } else if (verb == '-') {
        peer_close(peer);
    } else if (verb == '_') {
        peer->stalled = !peer->stalled;
    } else if (verb == '?') {
        arrive(&visitors[CLIENT_COUNT]);
        write_cancel_request(&visitors[CLIENT_COUNT].peer.out, visitor->key);
    } else if (verb == '.') {
        visitor_exchange(visitor);
        shutdown(peer->fd, SHUT_WR);
    } else {
        if (verb == '@')
            arrive(visitor);
        else if (peer->fd < 0)
            log_in(visitor, span_of_text("user|ann||"));
        visitor->bare |= verb == '!' || verb == '@';
        /* Within a message that was left open, a tag might be cut short. */
        if (verb == '!' || verb == '@')
            append_body(&peer->out, body, 0);
        else
            append_message(&peer->out, verb, body, visitor->bare ? 0 : visitor->number);
    }
}

static void direct_server(struct peer *connection, uint8_t verb, struct span body)
{
    if (!connection)
        return;
    if (verb == '-') {
        server_cut(connection);
    } else if (verb == '_') {
        connection->stalled = !connection->stalled;
    } else if (verb == '!') {
        server_note_lie(connection);
        append_body(&connection->out, body, 0);
    } else {
        if (!verb || !strchr("ANS", verb))
            server_note_lie(connection);
        append_message(&connection->out, verb, body, 0);
    }
}

static void play(struct span line)
{
    static const char scripts[SCRIPT_COUNT] = { 'l', 's', 'p' };
    struct reader reader = reader_over(line);
    uint8_t actor = read_u8(&reader), verb = read_u8(&reader), client = (actor | ' ') - 'a';
    const char *script = memchr(scripts, actor, sizeof scripts);
    if (client < CLIENT_COUNT)
        direct_client(&visitors[client], verb, reader.rest);
    else if (actor >= '0' && actor <= '3')
        direct_server(server_connection(actor - '0'), verb, reader.rest);
    else if (script)
        append_message(server_script((enum script)(script - scripts)), verb, reader.rest, 0);
    else if (actor == 't')
        engines_pass_time(US_PER_MS * verb * verb);
    else if (actor == 'r')
        engines_reload(verb);
    else if (actor == 'e')
        engines_expire();
    else
        return;
    if (actor < 'A' || actor > 'Z')
        settle();
}

/* False if the input asks for a stop. */
static bool play_all(struct span rest)
{
    struct span before = { 0 };
    for (int count = 0; rest.size && count < MAX_LINES; count++) {
        struct span line = fuzz_take_until(&rest, '\n');
        if (span_is(line, "x"))
            return false;
        for (int i = 0; span_is(line, "*") && i < REPEATS; i++, count++)
            play(before);
        play(before = line);
    }
    return true;
}

/* Everybody says goodbye behind what it has sent, so everybody must be answered and let go. */
static void wind_up(void)
{
    server_recover();
    for (size_t i = 0; i < ARRAY_LENGTH(visitors); i++) {
        struct peer *peer = &visitors[i].peer;
        peer->stalled = false;
        write_empty_message(&peer->out, 'X');
        if (visitors[i].bare || peer->fd < 0)
            peer_close(peer);
    }
    settle();
    for (int64_t step = 10 * US_PER_MS; !engines_is_at_rest(); step += step / 2) {
        bool nobody_hangs = step < 600 * US_PER_S;
        REQUIRE(nobody_hangs);
        engines_pass_time(step);
        settle();
    }
}

static int lowest_free_descriptors(void)
{
    int ends[16], sum = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++)
        sum += ends[i] = dup(STDERR_FILENO);
    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++)
        close(ends[i]);
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span rest = span_of(data, size);
    struct reader first_line = reader_over(fuzz_take_until(&rest, '\n'));
    engines_prepare();
    socket_owner_prepare();
    int descriptors = lowest_free_descriptors();
    for (size_t i = 0; i < ARRAY_LENGTH(visitors); i++)
        visitors[i] = (struct visitor){ .peer.fd = -1 };
    last_number = pads = 0;
    engines_start(read_u8(&first_line));
    if (play_all(rest))
        wind_up();
    engines_stop();
    server_reset();
    for (size_t i = 0; i < ARRAY_LENGTH(visitors); i++)
        peer_close(&visitors[i].peer);
    REQUIRE(lowest_free_descriptors() == descriptors);
    return 0;
}
