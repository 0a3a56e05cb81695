#include "wire/scram.h"

#include "wire/base64.h"

#include <openssl/evp.h>
#include <stringprep.h>

#define SCRAM_BINDING_TYPE "tls-server-end-point"

static const char malformed_by_client[] = "malformed SCRAM message";
static const char malformed_by_server[] = "malformed SCRAM message from the server";

/* The grammar and the arithmetic that both sides use. */

static struct span key_span(const uint8_t key[SCRAM_KEY_SIZE])
{
    return span_of(key, SCRAM_KEY_SIZE);
}

static void exchange_init(struct scram_exchange *exchange, struct span binding)
{
    *exchange = (struct scram_exchange){ .error = "" };
    if (binding.size > 0 && binding.size <= sizeof exchange->binding) {
        memcpy(exchange->binding, binding.data, binding.size);
        exchange->binding_size = binding.size;
    }
}

/* Ends the exchange for good. Returns `status`. */
static enum scram_status fail(struct scram_exchange *exchange, enum scram_status status,
                              const char *error)
{
    exchange->steps_done = -1;
    exchange->error = error;
    return status;
}

/* Checks that `step` (from 0) is next, and that the peer's `message` is text of a sane size. */
static bool begin_step(struct scram_exchange *exchange, int step, struct span message)
{
    if (exchange->steps_done != step)
        fail(exchange, SCRAM_VIOLATION, "a SCRAM message came out of turn");
    else if (message.size > SCRAM_MAX_MESSAGE_SIZE)
        fail(exchange, SCRAM_VIOLATION, "the SCRAM message is too long");
    else if (message.size > 0 && memchr(message.data, '\0', message.size))
        fail(exchange, SCRAM_VIOLATION, "the SCRAM message holds a zero byte");
    return exchange->steps_done == step;
}

/* `computed` is false if memory ran out on the way. `out` may be NULL. */
static enum scram_status end_step(struct scram_exchange *exchange, bool computed,
                                  const struct buffer *out)
{
    if (!computed || exchange->transcript.failed || (out && out->failed))
        return fail(exchange, SCRAM_NO_MEMORY, "out of memory");
    exchange->steps_done++;
    return SCRAM_OK;
}

/* Takes `prefix` from the front of `rest`, if it is there. */
static bool take(struct span *rest, const char *prefix)
{
    size_t length = strlen(prefix);
    if (rest->size < length || memcmp(rest->data, prefix, length) != 0)
        return false;
    *rest = span_after(*rest, length);
    return true;
}

static struct span take_to_comma(struct span *rest)
{
    const uint8_t *comma = memchr(rest->data, ',', rest->size);
    struct span value = span_of(rest->data, comma ? (size_t)(comma - rest->data) : rest->size);
    *rest = span_after(*rest, value.size);
    return value;
}

/* Takes `prefix`, then a value that ends before the next comma. */
static bool take_value(struct span *rest, const char *prefix, struct span *value)
{
    if (!take(rest, prefix))
        return false;
    *value = take_to_comma(rest);
    return true;
}

/* Takes well-formed attributes up to the end, or up to one named `stop`. */
static bool skip_extensions(struct span *rest, char stop)
{
    while (rest->size > 0) {
        if (rest->size < 3 || rest->data[0] != ',' || rest->data[2] != '=')
            return false;
        char name = (char)rest->data[1];
        if (name == stop)
            return true;
        /* "m" marks an extension that may not be ignored. */
        if ((name | 0x20) < 'a' || (name | 0x20) > 'z' || name == 'm')
            return false;
        *rest = span_after(*rest, 3);
        take_to_comma(rest);
    }
    return true;
}

static bool is_nonce(struct span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '!' || text.data[i] > '~')
            return false;
    return text.size > 0;
}

static bool decode_key(struct span text, uint8_t key[SCRAM_KEY_SIZE])
{
    size_t size;
    return base64_decode(text, key, SCRAM_KEY_SIZE, &size) && size == SCRAM_KEY_SIZE;
}

static bool decode_salt(struct span salt, struct span iterations, struct scram_salt *out)
{
    uint64_t count = 0;
    for (size_t i = 0; i < iterations.size; i++) {
        if (iterations.data[i] < '0' || iterations.data[i] > '9')
            return false;
        count = count * 10 + (iterations.data[i] - '0');
        if (count > INT32_MAX)
            return false;
    }
    size_t size;
    *out = (struct scram_salt){ .iterations = (uint32_t)count };
    if (count == 0 || !base64_decode(salt, out->bytes, sizeof out->bytes, &size))
        return false;
    out->size = (uint32_t)size;
    return size > 0;
}

static bool make_nonce(struct scram_exchange *exchange)
{
    uint8_t bytes[SCRAM_NONCE_LENGTH / 4 * 3];
    if (!crypto_random(bytes, sizeof bytes))
        return false;
    EVP_EncodeBlock((uint8_t *)exchange->nonce, bytes, sizeof bytes);
    return true;
}

struct span scram_whole_nonce(const struct scram_exchange *exchange)
{
    struct span transcript = buffer_span(&exchange->transcript);
    if (!transcript.data)
        return transcript;
    return span_of(transcript.data + exchange->nonce_offset, exchange->nonce_size);
}

/* The GS2 header that goes with the binding flag. */
static const char *gs2_header(const struct scram_exchange *exchange)
{
    if (exchange->binding_flag == 'p')
        return "p=" SCRAM_BINDING_TYPE ",,";
    return exchange->binding_flag == 'y' ? "y,," : "n,,";
}

/* Appends the client's last message as far as its nonce: "c=...,r=...". */
static void append_final_start(const struct scram_exchange *exchange, struct buffer *out)
{
    char input[sizeof "p=" SCRAM_BINDING_TYPE ",," + SCRAM_MAX_BINDING_SIZE];
    char *end = stpcpy(input, gs2_header(exchange));
    if (exchange->binding_flag == 'p')
        end = mempcpy(end, exchange->binding, exchange->binding_size);
    buffer_append_text(out, "c=");
    base64_append(out, span_of(input, (size_t)(end - input)));
    buffer_append_text(out, ",r=");
    buffer_append_span(out, scram_whole_nonce(exchange));
}

/* Signs the transcript. */
static bool sign(const struct scram_exchange *exchange, const uint8_t key[SCRAM_KEY_SIZE],
                 uint8_t signature[SCRAM_KEY_SIZE])
{
    return !exchange->transcript.failed &&
           crypto_hmac_sha256(key_span(key), buffer_span(&exchange->transcript), signature);
}

/* Turns a ClientKey into the proof, or a proof into the ClientKey: the two are the same sum. */
static bool mask(const struct scram_exchange *exchange, const uint8_t stored_key[SCRAM_KEY_SIZE],
                 const uint8_t in[SCRAM_KEY_SIZE], uint8_t out[SCRAM_KEY_SIZE])
{
    if (!sign(exchange, stored_key, out))
        return false;
    for (size_t i = 0; i < SCRAM_KEY_SIZE; i++)
        out[i] ^= in[i];
    return true;
}

/* Keys from passwords, and verifiers from text. */

/* Normalizing can take quadratic time. Longer passwords are used as they are. */
enum { MAX_PREPARED_LENGTH = 1024 };
enum { MAX_EXPANSION = 11 }; /* of UTF-8 under NFKC */

static bool needs_preparing(struct span password)
{
    bool ascii = true;
    for (size_t i = 0; i < password.size; i++) {
        if (password.data[i] == '\0')
            return false;
        ascii &= password.data[i] < 0x80;
    }
    return !ascii && password.size <= MAX_PREPARED_LENGTH;
}

/* PostgreSQL makes SASLprep's checks before it normalizes, not after, and keys must match its. */
static int prepare(char *text, size_t capacity)
{
    Stringprep_profile steps[32] = { 0 };
    size_t count = 0;
    for (const Stringprep_profile *step = stringprep_saslprep;
         step->operation && count < ARRAY_LENGTH(steps) - 2; step++)
        if (step->operation != STRINGPREP_NFKC)
            steps[count++] = *step;
    steps[count].operation = STRINGPREP_NFKC;
    return stringprep(text, capacity, STRINGPREP_NO_UNASSIGNED, steps);
}

/* Like PostgreSQL, uses the raw bytes of what is not UTF-8, is forbidden or comes out empty. */
static bool salt_password(struct span password, const struct scram_salt *salt,
                          uint8_t salted[SCRAM_KEY_SIZE])
{
    char prepared[MAX_PREPARED_LENGTH * MAX_EXPANSION + 1] = "";
    int status = STRINGPREP_OK;
    if (needs_preparing(password)) {
        memcpy(prepared, password.data, password.size);
        status = prepare(prepared, sizeof prepared);
    }
    if (status == STRINGPREP_OK && *prepared)
        password = span_of_text(prepared);
    bool ok =
        status != STRINGPREP_MALLOC_ERROR &&
        crypto_pbkdf2_sha256(password, span_of(salt->bytes, salt->size), salt->iterations, salted);
    explicit_bzero(prepared, sizeof prepared);
    return ok;
}

bool scram_derive_keys(struct span password, const struct scram_salt *salt, struct scram_keys *keys)
{
    uint8_t salted[SCRAM_KEY_SIZE];
    bool ok = salt->iterations >= 1 && salt->iterations <= SCRAM_MAX_ITERATIONS &&
              salt_password(password, salt, salted) &&
              crypto_hmac_sha256(key_span(salted), span_of_text("Client Key"), keys->client_key) &&
              crypto_hmac_sha256(key_span(salted), span_of_text("Server Key"), keys->server_key) &&
              crypto_sha256(key_span(keys->client_key), keys->stored_key);
    explicit_bzero(salted, sizeof salted);
    return ok;
}

static bool take_field(struct span *rest, char separator, struct span *field)
{
    const uint8_t *end = memchr(rest->data, separator, rest->size);
    if (!end)
        return false;
    *field = span_of(rest->data, (size_t)(end - rest->data));
    *rest = span_after(*rest, field->size + 1);
    return true;
}

bool scram_parse_verifier(struct span text, struct scram_verifier *verifier)
{
    struct span iterations, salt, stored_key;
    return take(&text, SCRAM_MECHANISM "$") && take_field(&text, ':', &iterations) &&
           take_field(&text, '$', &salt) && take_field(&text, ':', &stored_key) &&
           decode_salt(salt, iterations, &verifier->salt) &&
           decode_key(stored_key, verifier->stored_key) && decode_key(text, verifier->server_key);
}

bool scram_make_salt(struct span secret, const char *user, struct scram_salt *salt)
{
    uint8_t digest[SHA256_SIZE];
    if (!crypto_hmac_sha256(secret, span_of_text(user), digest))
        return false;
    *salt = (struct scram_salt){ .iterations = SCRAM_DEFAULT_ITERATIONS,
                                 .size = SCRAM_DEFAULT_SALT_SIZE };
    memcpy(salt->bytes, digest, salt->size);
    return true;
}

/* The server's side. A mock does the same work and sends the same messages, up to the refusal. */

void scram_server_init(struct scram_server *server, const struct scram_verifier *verifier,
                       bool mock, struct span binding)
{
    exchange_init(&server->exchange, binding);
    server->verifier = mock ? (struct scram_verifier){ .salt = verifier->salt } : *verifier;
    server->mock = mock;
}

struct span scram_server_mechanisms(const struct scram_server *server)
{
    static const char both[] = SCRAM_MECHANISM_PLUS "\0" SCRAM_MECHANISM "\0";
    return span_after(span_of(both, sizeof both),
                      server->exchange.binding_size ? 0 : sizeof SCRAM_MECHANISM_PLUS);
}

/* Takes the GS2 header. Returns what is wrong with it, or NULL. */
static const char *take_header(struct scram_exchange *exchange, struct span mechanism,
                               struct span *rest)
{
    bool offered = exchange->binding_size > 0;
    bool plus = offered && span_is(mechanism, SCRAM_MECHANISM_PLUS);
    struct span type;
    if (!plus && !span_is(mechanism, SCRAM_MECHANISM))
        return "the client chose a SASL mechanism that was not offered";
    if (take(rest, "n"))
        exchange->binding_flag = 'n';
    else if (take(rest, "y"))
        exchange->binding_flag = 'y';
    else if (!take_value(rest, "p=", &type))
        return malformed_by_client;
    else if (span_is(type, SCRAM_BINDING_TYPE))
        exchange->binding_flag = 'p';
    else
        return "the only supported SCRAM channel binding is " SCRAM_BINDING_TYPE;

    if (plus != (exchange->binding_flag == 'p'))
        return "the SCRAM channel binding does not fit the chosen mechanism";
    if (offered && exchange->binding_flag == 'y')
        return "SCRAM channel binding was offered, but the offer did not reach the client";
    if (take(rest, ",a="))
        return "SCRAM authorization identities are not supported";
    return take(rest, ",,") ? NULL : malformed_by_client;
}

static void write_challenge(struct scram_server *server, struct span client_nonce)
{
    struct scram_exchange *exchange = &server->exchange;
    struct buffer *transcript = &exchange->transcript;
    const struct scram_salt *salt = &server->verifier.salt;
    buffer_append_text(transcript, "r=");
    exchange->nonce_offset = buffer_size(transcript);
    buffer_append_span(transcript, client_nonce);
    buffer_append_text(transcript, exchange->nonce);
    exchange->nonce_size = buffer_size(transcript) - exchange->nonce_offset;
    buffer_append_text(transcript, ",s=");
    base64_append(transcript, span_of(salt->bytes, salt->size));
    buffer_printf(transcript, ",i=%u", salt->iterations);
}

enum scram_status scram_server_first(struct scram_server *server, struct span mechanism,
                                     struct span client_first, struct buffer *out)
{
    struct scram_exchange *exchange = &server->exchange;
    if (!begin_step(exchange, 0, client_first))
        return SCRAM_VIOLATION;
    struct span bare = client_first;
    const char *error = take_header(exchange, mechanism, &bare);
    if (error)
        return fail(exchange, SCRAM_VIOLATION, error);

    /* The user is the one in the startup packet, whatever is named here. */
    struct span rest = bare, user, nonce;
    if (!take_value(&rest, "n=", &user) || !take_value(&rest, ",r=", &nonce) || !is_nonce(nonce) ||
        !skip_extensions(&rest, '\0'))
        return fail(exchange, SCRAM_VIOLATION, malformed_by_client);

    bool ok = make_nonce(exchange);
    buffer_append_span(&exchange->transcript, bare);
    buffer_append_byte(&exchange->transcript, ',');
    size_t start = buffer_size(&exchange->transcript);
    write_challenge(server, nonce);
    buffer_append_span(out, span_after(buffer_span(&exchange->transcript), start));
    return end_step(exchange, ok, out);
}

/* The message must start with exactly what an honest client on our channel would send. */
static enum scram_status take_final_start(struct scram_exchange *exchange, struct span *rest)
{
    struct buffer expected = { 0 };
    struct span binding, nonce;
    const uint8_t *start = rest->data;
    if (!take_value(rest, "c=", &binding) || !take_value(rest, ",r=", &nonce))
        return fail(exchange, SCRAM_VIOLATION, malformed_by_client);
    if (!span_equal(nonce, scram_whole_nonce(exchange)))
        return fail(exchange, SCRAM_VIOLATION, "the SCRAM nonce does not match");
    append_final_start(exchange, &expected);
    enum scram_status status = SCRAM_OK;
    if (expected.failed)
        status = end_step(exchange, false, NULL);
    else if (!span_equal(span_of(start, (size_t)(rest->data - start)), buffer_span(&expected)))
        status = fail(exchange, SCRAM_VIOLATION, "SCRAM channel binding check failed");
    buffer_free(&expected);
    return status;
}

static enum scram_status check_proof(struct scram_server *server,
                                     const uint8_t proof[SCRAM_KEY_SIZE], struct scram_keys *keys,
                                     struct buffer *out)
{
    struct scram_exchange *exchange = &server->exchange;
    const struct scram_verifier *verifier = &server->verifier;
    uint8_t signature[SCRAM_KEY_SIZE];
    if (!mask(exchange, verifier->stored_key, proof, keys->client_key) ||
        !crypto_sha256(key_span(keys->client_key), keys->stored_key) ||
        !sign(exchange, verifier->server_key, signature))
        return end_step(exchange, false, out);
    if (!crypto_equal(key_span(keys->stored_key), key_span(verifier->stored_key)) || server->mock)
        return fail(exchange, SCRAM_REFUSED, "the password does not match");
    memcpy(keys->server_key, verifier->server_key, SCRAM_KEY_SIZE);
    buffer_append_text(out, "v=");
    base64_append(out, key_span(signature));
    return end_step(exchange, true, out);
}

enum scram_status scram_server_final(struct scram_server *server, struct span client_final,
                                     struct scram_keys *keys, struct buffer *out)
{
    struct scram_exchange *exchange = &server->exchange;
    if (!begin_step(exchange, 1, client_final))
        return SCRAM_VIOLATION;
    struct span rest = client_final;
    enum scram_status status = take_final_start(exchange, &rest);
    if (status != SCRAM_OK)
        return status;

    uint8_t proof[SCRAM_KEY_SIZE];
    bool well_formed = skip_extensions(&rest, 'p');
    size_t signed_size = client_final.size - rest.size;
    if (!well_formed || !take(&rest, ",p=") || !decode_key(rest, proof))
        return fail(exchange, SCRAM_VIOLATION, malformed_by_client);

    buffer_append_byte(&exchange->transcript, ',');
    buffer_append(&exchange->transcript, client_final.data, signed_size);
    status = check_proof(server, proof, keys, out);
    if (status != SCRAM_OK)
        explicit_bzero(keys, sizeof *keys);
    return status;
}

void scram_server_free(struct scram_server *server)
{
    buffer_free(&server->exchange.transcript);
    explicit_bzero(server, sizeof *server);
}

/* The client's side, which also checks that the server knows the password. */

void scram_client_init(struct scram_client *client, struct span binding)
{
    exchange_init(&client->exchange, binding);
}

static bool is_offered(struct span offered, const char *mechanism)
{
    while (offered.size > 0) {
        size_t length = strnlen((const char *)offered.data, offered.size);
        if (length == 0 || length == offered.size)
            break;
        if (span_is(span_of(offered.data, length), mechanism))
            return true;
        offered = span_after(offered, length + 1);
    }
    return false;
}

enum scram_status scram_client_first(struct scram_client *client, struct span offered,
                                     const char **mechanism, struct buffer *out)
{
    struct scram_exchange *exchange = &client->exchange;
    if (!begin_step(exchange, 0, span_of(NULL, 0)))
        return SCRAM_VIOLATION;
    if (exchange->binding_size > 0 && is_offered(offered, SCRAM_MECHANISM_PLUS)) {
        *mechanism = SCRAM_MECHANISM_PLUS;
        exchange->binding_flag = 'p';
    } else if (is_offered(offered, SCRAM_MECHANISM)) {
        /* By 'y' a server learns that its offer of PLUS was removed on the way. */
        *mechanism = SCRAM_MECHANISM;
        exchange->binding_flag = exchange->binding_size > 0 ? 'y' : 'n';
    } else {
        return fail(exchange, SCRAM_VIOLATION,
                    "the server offers no SASL mechanism that is supported");
    }
    bool ok = make_nonce(exchange);
    buffer_append_text(&exchange->transcript, "n=,r=");
    buffer_append_text(&exchange->transcript, exchange->nonce);
    buffer_append_text(out, gs2_header(exchange));
    buffer_append_span(out, buffer_span(&exchange->transcript));
    return end_step(exchange, ok, out);
}

enum scram_status scram_client_read_salt(struct scram_client *client, struct span server_first,
                                         struct scram_salt *salt)
{
    struct scram_exchange *exchange = &client->exchange;
    if (!begin_step(exchange, 1, server_first))
        return SCRAM_VIOLATION;
    struct span rest = server_first, nonce, salt_text, iterations;
    if (!take_value(&rest, "r=", &nonce) || !take_value(&rest, ",s=", &salt_text) ||
        !take_value(&rest, ",i=", &iterations) || !skip_extensions(&rest, '\0') ||
        !is_nonce(nonce) || !decode_salt(salt_text, iterations, salt))
        return fail(exchange, SCRAM_VIOLATION, malformed_by_server);
    struct span servers_part = nonce;
    if (!take(&servers_part, exchange->nonce) || servers_part.size == 0)
        return fail(exchange, SCRAM_VIOLATION, "the server's SCRAM nonce does not match");
    if (salt->iterations > SCRAM_MAX_ITERATIONS)
        return fail(exchange, SCRAM_VIOLATION,
                    "the server demands more than a million SCRAM iterations");

    buffer_append_byte(&exchange->transcript, ',');
    exchange->nonce_offset = buffer_size(&exchange->transcript) + strlen("r=");
    exchange->nonce_size = nonce.size;
    buffer_append_span(&exchange->transcript, server_first);
    return end_step(exchange, true, NULL);
}

enum scram_status scram_client_final(struct scram_client *client, const struct scram_keys *keys,
                                     struct buffer *out)
{
    struct scram_exchange *exchange = &client->exchange;
    if (!begin_step(exchange, 2, span_of(NULL, 0)))
        return SCRAM_VIOLATION;
    struct buffer start = { 0 };
    append_final_start(exchange, &start);
    buffer_append_byte(&exchange->transcript, ',');
    buffer_append_span(&exchange->transcript, buffer_span(&start));
    buffer_append_span(out, buffer_span(&start));

    uint8_t stored_key[SCRAM_KEY_SIZE], proof[SCRAM_KEY_SIZE];
    bool ok = !start.failed && crypto_sha256(key_span(keys->client_key), stored_key) &&
              mask(exchange, stored_key, keys->client_key, proof) &&
              sign(exchange, keys->server_key, client->server_signature);
    explicit_bzero(stored_key, sizeof stored_key);
    buffer_free(&start);
    if (ok) {
        buffer_append_text(out, ",p=");
        base64_append(out, key_span(proof));
    }
    return end_step(exchange, ok, out);
}

enum scram_status scram_client_verify(struct scram_client *client, struct span server_final)
{
    struct scram_exchange *exchange = &client->exchange;
    if (!begin_step(exchange, 3, server_final))
        return SCRAM_VIOLATION;
    struct span rest = server_final, text;
    uint8_t signature[SCRAM_KEY_SIZE];
    if (take(&rest, "e="))
        return fail(exchange, SCRAM_REFUSED, "the server refused the SCRAM proof");
    if (!take_value(&rest, "v=", &text) || !decode_key(text, signature) ||
        !skip_extensions(&rest, '\0'))
        return fail(exchange, SCRAM_VIOLATION, malformed_by_server);
    if (!crypto_equal(key_span(signature), key_span(client->server_signature)))
        return fail(exchange, SCRAM_REFUSED, "the server's SCRAM signature is wrong");
    return end_step(exchange, true, NULL);
}

void scram_client_free(struct scram_client *client)
{
    buffer_free(&client->exchange.transcript);
    explicit_bzero(client, sizeof *client);
}
