#include "io/transport.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

static struct io_result socket_result(ssize_t size, enum io_status if_blocked)
{
    if (size > 0)
        return (struct io_result){ .status = IO_DONE, .size = (size_t)size };
    if (size == 0)
        return (struct io_result){ .status = IO_END };
    if (errno == EAGAIN || errno == EINTR)
        return (struct io_result){ .status = if_blocked };
    return (struct io_result){ .status = IO_FAILED, .error = strerror(errno) };
}

static const char *tls_reason(const SSL *tls, unsigned long code)
{
    long verdict = SSL_get_verify_result(tls);
    if (ERR_GET_REASON(code) == SSL_R_CERTIFICATE_VERIFY_FAILED && verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "TLS error";
}

/*
 * SSL_want() tells a wait from a failure without the error queue, which therefore need not be
 * cleared before every call.
 */
static struct io_result tls_failure(SSL *tls)
{
    int cause = errno;
    if (SSL_want_read(tls) && BIO_should_retry(SSL_get_rbio(tls)))
        return (struct io_result){ .status = IO_WANTS_READ };
    if (SSL_want_write(tls) && BIO_should_retry(SSL_get_wbio(tls)))
        return (struct io_result){ .status = IO_WANTS_WRITE };
    unsigned long code = ERR_peek_last_error();
    ERR_clear_error();
    /* Messages carry their own length, so an end without close_notify can truncate nothing. */
    if (SSL_get_shutdown(tls) & SSL_RECEIVED_SHUTDOWN && !code)
        return (struct io_result){ .status = IO_END };
    SSL_set_quiet_shutdown(tls, 1);
    const char *error = code ? tls_reason(tls, code) : strerror(cause);
    return (struct io_result){ .status = IO_FAILED, .error = error };
}

struct io_result transport_read(int fd, SSL *tls, uint8_t *into, size_t room)
{
    if (!tls)
        return socket_result(recv(fd, into, room, 0), IO_WANTS_READ);
    size_t total = 0;
    do {
        size_t size;
        if (!SSL_read_ex(tls, into + total, room - total, &size)) {
            struct io_result failure = tls_failure(tls);
            if (total == 0)
                return failure;
            return (struct io_result){ .size = total, .read_again = failure.status >= IO_END };
        }
        total += size;
    } while (total < room && SSL_has_pending(tls));
    return (struct io_result){ .status = IO_DONE, .size = total };
}

struct io_result transport_write(int fd, SSL *tls, struct span bytes)
{
    if (!tls)
        return socket_result(send(fd, bytes.data, bytes.size, MSG_NOSIGNAL), IO_WANTS_WRITE);
    /* Amid a message of TLS's own, SSL_write() would read, and leave data for which no event comes.
     */
    if (SSL_in_init(tls) && SSL_want_read(tls))
        return (struct io_result){ .status = IO_WANTS_READ };
    size_t size;
    if (!SSL_write_ex(tls, bytes.data, bytes.size, &size))
        return tls_failure(tls);
    return (struct io_result){ .status = IO_DONE, .size = size };
}

bool transport_begin_tls(int fd, SSL *tls, struct span early)
{
    SSL_set_read_ahead(tls, 1);
    if (!SSL_set_fd(tls, fd))
        return false;
    if (early.size == 0)
        return true;
    BIO *memory = BIO_new(BIO_s_mem());
    if (!memory)
        return false;
    SSL_set0_rbio(tls, memory);
    return BIO_write(memory, early.data, (int)early.size) == (int)early.size;
}

struct io_result transport_handshake(SSL *tls)
{
    ERR_clear_error();
    if (SSL_do_handshake(tls) == 1)
        return (struct io_result){ .status = IO_DONE };
    struct io_result result = tls_failure(tls);
    /* Once the early bytes are used up, the rest comes from the socket. */
    if (result.status == IO_WANTS_READ && SSL_get_rbio(tls) != SSL_get_wbio(tls)) {
        BIO_up_ref(SSL_get_wbio(tls));
        SSL_set0_rbio(tls, SSL_get_wbio(tls));
    }
    return result;
}

bool transport_has_pending(const SSL *tls)
{
    return tls && SSL_has_pending(tls);
}

/* A second SSL_shutdown() would read, and take the peer's remaining data for an error. */
void transport_say_goodbye(SSL *tls)
{
    if (tls && !(SSL_get_shutdown(tls) & SSL_SENT_SHUTDOWN) && SSL_shutdown(tls) < 0)
        ERR_clear_error();
}
