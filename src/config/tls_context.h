/*
 * tls_context.h - OpenSSL contexts for clients and for backends, built from the settings.
 * An SSL holds on to its context, so it may outlive the configuration that it came from.
 * Each SSL allows partial writes and a moving write buffer, and holds no buffer while it is idle.
 */
#pragma once

#include "config/settings.h"

#include <openssl/ssl.h>

enum { TLS_NAME_SIZE = 256 };

struct tls_contexts;

/* NULL on any error; `problems` then says why. */
struct tls_contexts *tls_contexts_load(struct files *files, const struct settings *settings,
                                       struct problems *problems);

/* NULL is allowed. */
void tls_contexts_free(struct tls_contexts *contexts);

/* An SSL in the accept state, with no descriptor. NULL if `ssl` is off or memory ran out. */
SSL *tls_new_for_client(const struct tls_contexts *contexts);

/*
 * An SSL in the connect state, whose handshake checks what backend_sslmode asks for. `host` is a
 * name or an IP address. NULL if backend_sslmode is `disable` or memory ran out.
 * Whether to try TLS, and whether to go on without it, is the caller's decision.
 */
SSL *tls_new_for_backend(const struct tls_contexts *contexts, const char *host);

/* The rest is for after the handshake. */

/* Whether the client asked for "postgresql" by ALPN, as direct TLS must. */
bool tls_has_alpn(const SSL *ssl);

/*
 * The tls-server-end-point hash of the certificate that this client was shown, even if another
 * has been loaded since. Lives as long as `ssl`. Empty if the signature names no hash (Ed25519).
 */
struct span tls_own_binding(const SSL *ssl);

/* The same of a backend's certificate. The result points into `storage`. */
struct span tls_peer_binding(const SSL *ssl, uint8_t storage[EVP_MAX_MD_SIZE]);

/* Whether a verified certificate has that common name or DNS name, which is PgBouncer's test. */
bool tls_peer_has_name(const SSL *ssl, const char *name);

/* The common name, in UTF-8. False without a verified certificate that has one usable name. */
bool tls_peer_name(const SSL *ssl, char name[TLS_NAME_SIZE]);
