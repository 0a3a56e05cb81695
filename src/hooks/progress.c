#include "hooks/progress.h"

#include <stddef.h>
#include <sys/param.h>

/* In the queue it is cut after the terminator of its text. */
struct request {
    uint16_t size;
    uint8_t type;         /* 0 if the server will not answer it after all */
    uint8_t kind;         /* of what it names: 'S' or 'P' */
    char name[NAME_SIZE]; /* a Bind's is its portal's, and its text is its statement's name */
    int64_t arrived_at;
    struct text_start start;
};

static bool ends_with_ready(uint8_t type)
{
    return type == 'Q' || type == 'S' || type == 'F';
}

static uint64_t command_bit(unsigned number)
{
    return (uint64_t)1 << MIN(number, 63U);
}

/* The queue */

static struct request *request_at(const struct progress *progress, size_t at)
{
    const struct buffer *queue = &progress->requests;
    return at < buffer_size(queue) ? (void *)(queue->data + queue->start + at) : NULL;
}

/* Whether the server will answer a message that comes now. */
static bool is_heard(struct progress *progress, uint8_t type)
{
    if (type == 'H' || type == 'd' || (progress->in_copy && type == 'S'))
        return false;
    bool ends_copy = progress->in_copy && type == 'c';
    progress->in_copy = false;
    progress->is_skipping &= type != 'S';
    return !progress->is_skipping && !ends_copy;
}

static void push(struct progress *progress, struct request *request)
{
    uint8_t type = request->type;
    size_t size = offsetof(struct request, start.text) + strlen(request->start.text) + 1;
    request->size = (uint16_t)roundup(size, _Alignof(struct request));
    request->arrived_at = progress->now;
    buffer_append(&progress->requests, request, request->size);
    progress->last_type = type;
    progress->awaited_readies += ends_with_ready(type);
    progress->group_has_run =
        !ends_with_ready(type) && (progress->group_has_run || type == 'B' || type == 'E');
}

/* False if the queue is empty. An end of COPY data that came early only marks its place. */
static bool peek(struct progress *progress, struct request *out)
{
    for (const struct request *head; (head = request_at(progress, 0));) {
        if (head->type && head->type != 'c') {
            memcpy(out, head, head->size);
            return true;
        }
        buffer_consume(&progress->requests, head->size);
    }
    out->type = 0;
    return false;
}

static void pop(struct progress *progress, const struct request *head)
{
    progress->awaited_readies -= ends_with_ready(head->type);
    buffer_consume(&progress->requests, head->size);
}

static uint64_t find_partial_rollbacks(struct span text, const struct sql_scan_options *options)
{
    struct sql_split split;
    uint64_t found = 0;
    sql_split_init(&split, text, options);
    for (unsigned number = 0; sql_split_next(&split); number++)
        if (strcmp(split.kind, "ROLLBACK TO") == 0)
            found |= command_bit(number);
    return found;
}

void progress_note_statement(struct progress *progress, const drover_statement *statement,
                             const struct sql_scan_options *options)
{
    const struct hooks *hooks = progress->session->hooks;
    if (!is_heard(progress, statement->type))
        return;
    struct request request = { .type = statement->type, .kind = 'S' };
    name_copy(request.name, statement->name);
    if (hooks->statement_end)
        memcpy(request.start.text, statement->text.data,
               MIN(statement->text.size, sizeof request.start.text - 1));
    if (hooks->transaction_end)
        request.start.partial_rollbacks = find_partial_rollbacks(statement->text, options);
    push(progress, &request);
}

void progress_note_request(struct progress *progress, const struct message *message)
{
    uint8_t type = message->type == 'f' ? 'c' : message->type;
    if (!is_heard(progress, type) || type == 'X' ||
        (type == 'c' && (progress->last_type == 'c' || !request_at(progress, 0))))
        return;
    struct reader reader = reader_over(message->body);
    struct request request = { .type = type, .kind = 'P' };
    if (type == 'D' || type == 'C')
        request.kind = read_u8(&reader);
    if (type == 'D' || type == 'C' || type == 'B' || type == 'E')
        name_copy(request.name, read_text(&reader));
    if (type == 'B')
        name_copy(request.start.text, read_text(&reader));
    push(progress, &request);
}

/* Transactions */

static void report_transaction(struct progress *progress)
{
    struct transaction *transaction = &progress->transaction;
    drover_transaction_end_hook *hook = progress->session->hooks->transaction_end;
    if (transaction->state != TRANSACTION_ENDED)
        return;
    transaction->state = TRANSACTION_NONE;
    if (hook)
        hook(progress->session, transaction->ended_at - transaction->began_at,
             transaction->outcome);
}

static int64_t start_of(const struct progress *progress, const struct request *request)
{
    return MAX(request->arrived_at, progress->statement_ended_at);
}

static void ensure_transaction(struct progress *progress, int64_t since)
{
    struct transaction *transaction = &progress->transaction;
    report_transaction(progress);
    if (transaction->state == TRANSACTION_NONE)
        *transaction = (struct transaction){ .state = TRANSACTION_OPEN,
                                             .outcome = DROVER_COMMITTED,
                                             .began_at = MAX(since, transaction->ended_at) };
}

/* It is reported after the statement that has ended it. */
static void end_transaction(struct progress *progress, enum drover_outcome outcome)
{
    struct transaction *transaction = &progress->transaction;
    if (transaction->state != TRANSACTION_OPEN)
        return;
    transaction->state = TRANSACTION_ENDED;
    transaction->outcome = outcome;
    transaction->ended_at = progress->now;
}

static void note_tag(struct progress *progress, const char *tag, bool is_partial_rollback)
{
    struct transaction *transaction = &progress->transaction;
    bool rolls_back = strcmp(tag, "ROLLBACK") == 0;
    if (rolls_back && is_partial_rollback)
        transaction->outcome = DROVER_COMMITTED;
    else if (rolls_back)
        end_transaction(progress,
                        transaction->outcome == DROVER_FAILED ? DROVER_FAILED : DROVER_ROLLED_BACK);
    else if (strcmp(tag, "COMMIT") == 0)
        end_transaction(progress, DROVER_COMMITTED);
    else if (strcmp(tag, "PREPARE TRANSACTION") == 0)
        end_transaction(progress, DROVER_PREPARED);
}

/* Statements */

static bool has_end_hooks(const struct progress *progress)
{
    return progress->session->hooks->statement_end || progress->session->hooks->transaction_end;
}

static struct text_start text_of(struct progress *progress, const struct request *request)
{
    if (request->type == 'Q' || request->type == 'P')
        return request->start;
    return request->type == 'B' ? texts_find(&progress->texts, 'S', request->start.text)
                                : texts_find(&progress->texts, request->kind, request->name);
}

static void end_statement(struct progress *progress, const struct request *request)
{
    drover_statement_end_hook *hook = progress->session->hooks->statement_end;
    if (hook) {
        struct text_start start = text_of(progress, request);
        hook(progress->session, start.text, progress->now - start_of(progress, request),
             progress->sqlstate[0] ? progress->sqlstate : NULL);
    }
    progress->statement_ended_at = progress->now;
    report_transaction(progress);
}

static void take_completion(struct progress *progress, const struct request *head,
                            const struct message *reply)
{
    struct reader reader = reader_over(reply->body);
    const char *tag = reply->type == 'C' ? read_text(&reader) : "";
    unsigned number = head->type == 'Q' ? progress->commands_done++ : 0;
    ensure_transaction(progress, start_of(progress, head));
    note_tag(progress, tag, text_of(progress, head).partial_rollbacks & command_bit(number));
    if (head->type == 'E') {
        end_statement(progress, head);
        pop(progress, head);
    }
}

static void take_error(struct progress *progress, struct request *head, struct span fields)
{
    progress->in_copy = false;
    if (head->type)
        ensure_transaction(progress, start_of(progress, head));
    if (progress->transaction.state == TRANSACTION_OPEN)
        progress->transaction.outcome = DROVER_FAILED;
    *stpncpy(progress->sqlstate, error_field(fields, 'C'), SQLSTATE_SIZE - 1) = '\0';
    if (ends_with_ready(head->type))
        return;
    if (head->type)
        end_statement(progress, head);
    while (peek(progress, head) && head->type != 'S')
        pop(progress, head);
    progress->is_skipping = head->type != 'S';
}

static void take_ready(struct progress *progress, const struct request *head, uint8_t status)
{
    if (status == 'I')
        end_transaction(progress, progress->transaction.outcome);
    if (head->type == 'Q')
        end_statement(progress, head);
    report_transaction(progress);
    if (status != 'I') /* as after COMMIT AND CHAIN */
        ensure_transaction(progress, progress->now);
    if (ends_with_ready(head->type))
        pop(progress, head);
    progress->is_skipping = false;
    progress->commands_done = 0;
    progress->sqlstate[0] = '\0';
}

/* The server ignores a Sync until the data has ended. */
static void begin_copy(struct progress *progress)
{
    struct request *request;
    for (size_t at = 0; (request = request_at(progress, at)) && request->type != 'c';
         at += request->size) {
        if (request->type == 'S') {
            request->type = 0;
            progress->awaited_readies--;
        }
    }
    progress->in_copy = !request;
    progress->group_has_run |= !progress->awaited_readies; /* its Sync no longer counts */
    if (request)
        request->type = progress->last_type = 0;
}

static void take_acknowledgement(struct progress *progress, const struct request *head)
{
    if (head->type == 'C') {
        texts_remove(&progress->texts, head->kind, head->name);
    } else if (head->type != 'D' && has_end_hooks(progress)) {
        struct text_start start = text_of(progress, head);
        texts_set(&progress->texts, head->kind, head->name, &start);
    }
    pop(progress, head);
}

/* The type of request that such a reply completes without running anything; or 0. */
static uint8_t acknowledged_by(uint8_t reply)
{
    static const uint8_t types[] = {
        ['1'] = 'P', ['2'] = 'B', ['3'] = 'C', ['T'] = 'D', ['n'] = 'D'
    };
    return reply < sizeof types ? types[reply] : 0;
}

void progress_note_reply(struct progress *progress, const struct message *reply)
{
    struct request head;
    bool is_asked = peek(progress, &head);
    if (reply->type == 'Z')
        take_ready(progress, &head, reply->body.size ? reply->body.data[0] : 'E');
    else if (reply->type == 'E')
        take_error(progress, &head, reply->body);
    else if (reply->type == 'G' || reply->type == 'W')
        begin_copy(progress);
    else if (is_asked && head.type == acknowledged_by(reply->type))
        take_acknowledgement(progress, &head);
    else if (is_asked && reply->type && strchr("CIsV", reply->type))
        take_completion(progress, &head, reply);
}

bool progress_is_between_groups(struct progress *progress)
{
    struct request head;
    return !progress->in_copy && (ends_with_ready(progress->last_type) || !peek(progress, &head));
}

bool progress_is_at_rest(struct progress *progress)
{
    struct request head;
    return !progress->is_skipping && (progress->in_copy || !peek(progress, &head));
}

void progress_cut_off(struct progress *progress)
{
    struct request head;
    /* The server answers a Parse and a Bind only once the Execute after them has ended. */
    while (peek(progress, &head) && strchr("PBDC", head.type))
        take_acknowledgement(progress, &head);
    if (head.type == 'Q' || head.type == 'E') {
        if (!progress->commands_done)
            ensure_transaction(progress, start_of(progress, &head));
        if (!progress->sqlstate[0])
            strcpy(progress->sqlstate, SQLSTATE_BACKEND_LOST);
        end_statement(progress, &head);
    }
    end_transaction(progress, DROVER_CUT_OFF);
    report_transaction(progress);
}

void progress_free(struct progress *progress)
{
    buffer_free(&progress->requests);
    texts_clear(&progress->texts);
}
