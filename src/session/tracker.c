#include "session/tracker.h"

#include "backend/internal_query.h"
#include "backend_pool/vacate.h"
#include "session/bind_message.h"
#include "session/learned.h"
#include "session/prepared.h"

#include "wire/pairs.h"

#include <strings.h>

enum { MAX_NAME_BYTES = 32 * 1024, MAX_BOUND_NAME = 255, MAX_RETRIES = 8 };
enum { OID_SETSEED = 1599, OID_SET_CONFIG = 2078, FIRST_USER_OID = 16384 };

/* It comes before the client hears of the commit, so what it does next finds the change. */
static void note_commit(struct tracker *tracker)
{
    if (tracker->changes.affects_logins)
        tracker->backend->process->shared->logins_changed_at = clock_now_us();
    if (tracker->changes.affects_catalog)
        catalog_note_change(tracker_catalog(tracker));
}

void tracker_clear(struct tracker *tracker)
{
    note_commit(tracker);
    vacating_end(&tracker->vacating);
    struct buffer *buffers[] = { &tracker->changes.candidates,  &tracker->splices.list,
                                 &tracker->changes.resets,      &tracker->names.borrowed,
                                 &tracker->names.deallocations, &tracker->names.bound_deallocations,
                                 &tracker->names.first_error };
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        if (buffers[i]->data)
            buffer_free(buffers[i]);
    statement_assign(&tracker->preparing.group_unnamed, NULL);
    atom_assign(&tracker->changes.parameters_before, NULL);
    forecast_void(&tracker->forecast);
    stored_code_clear(&tracker->stored_code);
    *tracker = (struct tracker){ 0 };
}

bool tracker_should_retry(struct tracker *tracker, struct span error)
{
    /* The client's statement_timeout may be a millisecond. */
    bool timed_out = strcmp(error_field(error, 'C'), "57014") == 0;
    tracker->retries = timed_out && tracker->retries < MAX_RETRIES ? tracker->retries + 1 : 0;
    return tracker->retries > 0;
}

void tracker_refuse(struct tracker *tracker, const struct refusal *refusal, enum effect effect)
{
    internal_query_write_failure(tracker->backend);
    backend_expect(tracker->backend, (struct pending_reply){ .kind = PENDING_DESCRIBE,
                                                             .effect = effect,
                                                             .session = tracker->session,
                                                             .refusal = refusal });
}

void tracker_set_pins(struct tracker *tracker, uint32_t pins)
{
    tracker->session->pins = pins;
    tracker->backend->state.has_used_temp |= (pins & PIN_TEMP) != 0;
    if (pins & PINS_FOR_GOOD)
        backend_close_on_release(tracker->backend, "its client left state that cannot be reset");
}

void tracker_add_pins(struct tracker *tracker, uint32_t pins)
{
    tracker_set_pins(tracker, tracker->session->pins | pins);
}

/* Even where state is not tracked, since it may be state that DISCARD ALL keeps. */
static void doubt(struct tracker *tracker)
{
    tracker_add_pins(tracker, PIN_UNKNOWN_STATE);
}

/* To pin for that would pin each client that sets a computed name locally, as many do. */
static void note_possible_seed(struct tracker *tracker)
{
    tracker->backend->state.seeded_by = tracker->session->id;
}

static void add_candidate_as(struct tracker *tracker, const char *name, const char *mark)
{
    struct buffer *names = &tracker->changes.candidates;
    if (!(tracker_tracks_state(tracker) || tracker->session->has_own_defaults) ||
        (mark[0] && pairs_find(buffer_span(names), name)))
        return;
    if (buffer_size(names) < MAX_NAME_BYTES)
        pairs_set(names, name, mark);
    if (buffer_size(names) >= MAX_NAME_BYTES || names->failed)
        doubt(tracker);
}

static void add_candidate(struct tracker *tracker, const char *name)
{
    if (strchr(name, '.') || setting_is_role(name))
        add_candidate_as(tracker, name, "");
}

void tracker_add_custom_settings(struct tracker *tracker, uint64_t mask)
{
    const struct suspects *suspects = suspects_of(tracker_catalog(tracker)->suspects);
    struct setting_cursor cursor = { 0 };
    for (const char *name; mask && (name = suspects_next_setting(suspects, mask, &cursor));)
        add_candidate_as(tracker, name, mask == UINT64_MAX ? PERHAPS_SET : "");
}

static void note_set(struct tracker *tracker, const char *name, bool local)
{
    tracker->backend->state.may_defer |= strcasecmp(name, DEFERRABLE_SETTING) == 0;
    tracker->name.is_local &= local || strcasecmp(name, "application_name") != 0;
    tracker->changes.affects_parsing |= sql_setting_affects_parsing(name);
    tracker->changes.affects_lexing |= strcasecmp(name, "client_encoding") == 0 ||
                                       strcasecmp(name, "standard_conforming_strings") == 0;
    if (buffer_size(&tracker->changes.resets))
        pairs_set(&tracker->changes.resets, name, NULL);
    if (!local)
        add_candidate(tracker, name);
}

void tracker_list_reset(const struct tracker *tracker, const char *name, bool is_local,
                        struct buffer *resets)
{
    if (pairs_find(atom_span(tracker->session->startup), name) &&
        !backend_has_default(tracker->backend, name))
        pairs_set_folded(resets, name, is_local ? RESET_LOCALLY : RESET_BY_NAME);
    if (strcasecmp(name, "session_authorization") == 0)
        tracker_list_reset(tracker, "role", is_local, resets);
}

void tracker_list_reset_all(const struct tracker *tracker, bool role_too, struct buffer *resets)
{
    struct span rest = atom_span(tracker->session->startup);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if ((role_too || !setting_is_role(pair.name)) &&
            !backend_has_default(tracker->backend, pair.name))
            pairs_set(resets, pair.name, RESET_WITH_ALL);
}

static void note_reset(struct tracker *tracker, const char *name, bool local)
{
    tracker_list_reset(tracker, name, local, &tracker->changes.resets);

    if (!local)
        add_candidate(tracker, name);
}

/* Returns the flags that the call deserves, now that its arguments are known. */
static uint32_t note_set_config(struct tracker *tracker, const struct sql_fact *fact,
                                const struct message *bind)
{
    char bound_name[MAX_BOUND_NAME + 1] = "";
    struct span value = { 0 };
    bool local = fact->is_local || bind_find_truth(bind, fact->local_parameter) == BOUND_TRUE;
    if (fact->name_parameter) {
        if (bind_find_value(bind, fact->name_parameter, &value) && value.size <= MAX_BOUND_NAME) {
            if (value.size)
                memcpy(bound_name, value.data, value.size);
        } else if (local) {
            note_possible_seed(tracker);
        } else {
            doubt(tracker);
        }
    }
    const char *name = fact->name_parameter ? bound_name : fact->name;
    if (strcasecmp(name, "seed") == 0)
        return SQL_SEED;
    bool resets = fact->value_is_null ||
                  (bind_find_value(bind, fact->value_parameter, &value) && !value.data);
    (resets ? note_reset : note_set)(tracker, name, local);
    return (resets ? SQL_RESETS : 0) | (local ? 0 : SQL_SETTINGS);
}

/* Returns the flags that a call of set_config deserves, and otherwise none. */
static uint32_t note_fact(struct tracker *tracker, const struct sql_fact *fact,
                          const struct message *bind)
{
    if (fact->kind == SQL_FACT_SET)
        note_set(tracker, fact->name, fact->is_local);
    else if (fact->kind == SQL_FACT_RESET)
        note_reset(tracker, fact->name, fact->is_local);
    else if (fact->kind == SQL_FACT_RESET_ALL || fact->kind == SQL_FACT_DISCARD_ALL)
        tracker_list_reset_all(tracker, fact->kind == SQL_FACT_DISCARD_ALL,
                               &tracker->changes.resets);
    else if (fact->kind == SQL_FACT_MAY_SET)
        add_candidate(tracker, fact->name);
    else if (fact->kind == SQL_FACT_DATABASE)
        vacating_add(&tracker->vacating, tracker->backend->process,
                     tracker->backend->record->client, fact->name);

    return fact->kind == SQL_FACT_SET_CONFIG ? note_set_config(tracker, fact, bind) : 0;
}

/* Those in `foreseen` need no question. */
static void note_flags_except(struct tracker *tracker, uint32_t flags, uint32_t foreseen)
{
    tracker->changes.flags |= flags & ~foreseen;
    tracker->changes.wrote |= (flags & SQL_WRITES) != 0;
    tracker->changes.affects_catalog |= (flags & SQL_DEFINES_CODE) != 0;
    tracker->changes.affects_logins |= (flags & SQL_LOGINS) != 0;
    tracker->changes.affects_parsing |= (flags & (SQL_RESETS | SQL_OPAQUE | SQL_DOUBT)) != 0;
    tracker->changes.affects_lexing |= (flags & SQL_RESETS) != 0;
    tracker->backend->state.has_used_temp |= (flags & (SQL_TEMP | SQL_OPAQUE)) != 0;
    if (flags & SQL_RESETS && flags & SQL_OPAQUE) /* the resets of code have no facts */
        tracker->changes.startup_was_reset = tracker->changes.code_has_reset = true;
    if (flags & SQL_LOAD)
        tracker_add_pins(tracker, PIN_LOAD);
    if (flags & SQL_SEED)
        tracker_add_pins(tracker, PIN_SEED);
    if (flags & SQL_DOUBT)
        doubt(tracker);
}

static void note_flags(struct tracker *tracker, uint32_t flags)
{
    note_flags_except(tracker, flags, 0);
}

/* A reset is not reported if application_name had the server's default already. */
static void note_doubt_of_name(struct tracker *tracker, struct effects effects)
{
    tracker->name.is_in_doubt |=
        effects.flags & (SQL_SETTINGS | SQL_UNREADABLE) && effects_may_reset(effects);
}

static void note_effects(struct tracker *tracker, struct effects effects)
{
    if (effects.may_seed)
        note_possible_seed(tracker);
    if (!effects.flags)
        return;
    note_flags(tracker, effects.flags & (SQL_EFFECTS | SQL_WRITES));
    tracker_add_custom_settings(tracker, effects.settings);
    if (effects.flags & SQL_UNREADABLE)
        learned_add(pool_of(tracker->backend), LESSON_RUNS_UNREADABLE_CODE, span_of(NULL, 0));
    if (effects.flags & SQL_RESETS)
        tracker->changes.startup_was_reset = tracker->changes.code_has_reset = true;
    tracker->changes.affects_parsing |= (effects.flags & SQL_SETTINGS) != 0;
    tracker->backend->state.may_defer |= (effects.flags & SQL_SETTINGS) != 0;
    tracker->changes.affects_catalog |= (effects.flags & SQL_DEFINES) != 0;
    note_doubt_of_name(tracker, effects);
    tracker->stored_code.defines_reset |= (effects.flags & SQL_DEFINES_CODE) != 0;
    tracker->changes.has_drawn |= (effects.flags & SQL_WRITES) != 0;
}

/* DDL whose own text is harmless can make a new suspect only by naming an old one. */
static void note_definition(struct tracker *tracker, const struct sql_result *scan)
{
    struct catalog *catalog = tracker_catalog(tracker);
    bool is_old =
        !catalog_was_checked_since(catalog, catalog_oldest_good_check(catalog, clock_now_us()));
    struct effects defined = stored_code_defined_by(catalog, scan);
    bool is_suspect = scan->flags & SQL_DEFINES_CODE || is_old || effects_matter(defined);
    tracker->changes.defined_resets |= effects_may_reset(defined);
    tracker->stored_code.defines_reset |= tracker->changes.defined_resets != 0;
    tracker->changes.defines_lasting |= scan->defines_lasting || defined.flags & SQL_LASTING;
    tracker->changes.may_hide_state |= tracker->changes.defines_lasting || defined.may_seed;
    tracker->changes.affects_catalog |= is_suspect || catalog->settings->balances_reads;
    /* It may be used and dropped again before the catalog is read. */
    if (is_suspect)
        tracker->changes.flags |= SQL_OPAQUE;
}

static void note_names(struct tracker *tracker, const struct sql_result *scan)
{
    struct catalog *catalog = tracker_catalog(tracker);
    if (scan->may_seed)
        note_possible_seed(tracker);
    /* What goes there has been judged already, and that server's catalog may be an old one. */
    if (tracker->backend->owner->key.standby)
        return;
    bool follows_definition = tracker->changes.defines_lasting || !scan->is_single;
    if (scan->flags & SQL_DEFINES)
        note_definition(tracker, scan);
    /* The code may be gone before the catalog is read, so nothing will show whether it has run. */
    if (tracker->changes.defines_lasting && follows_definition && !scan->runs_no_code)
        doubt(tracker);
    stored_code_add(&tracker->stored_code, catalog, &scan->names, scan->flags & SQL_WRITES);
    note_effects(tracker, stored_code_effects_of(catalog, scan));
    note_doubt_of_name(tracker, (struct effects){ .flags = scan->flags,
                                                  .resets = scan->resets | scan->may_reset });
    tracker->changes.has_drawn |= scan->may_draw;
    tracker->changes.has_read_number &= !scan->may_draw || scan->flags & SQL_LASTVAL;
}

void tracker_note_parse(struct tracker *tracker, const struct sql_result *scan)
{
    for (uint32_t i = 0; i < scan->fact_count; i++)
        if (scan->facts[i].kind == SQL_FACT_SET_CONFIG && scan->facts[i].name_parameter)
            note_possible_seed(tracker);
    note_names(tracker, scan);
}

void tracker_conclude_stored_code(struct tracker *tracker)
{
    if (!stored_code_is_involved(&tracker->stored_code))
        return;
    note_effects(tracker, stored_code_conclude(&tracker->stored_code, tracker_catalog(tracker)));
    note_commit(tracker); /* of what was overlooked */
}

static void void_forecast(struct tracker *tracker)
{
    tracker->changes.flags |= forecast_void(&tracker->forecast);
}

void tracker_note_failed_restore(struct tracker *tracker)
{
    tracker->changes.flags |= SQL_SETTINGS | SQL_RESETS;
    tracker->changes.startup_was_reset = true;
}

void tracker_note_awaited_rows(struct tracker *tracker, struct span rows)
{
    if (!forecast_take_rows(&tracker->forecast, rows))
        void_forecast(tracker);
}

void tracker_note_error(struct tracker *tracker)
{
    void_forecast(tracker);
    tracker->stored_code.has_failed = true;
    tracker->backend->state.sequences_are_stale |= tracker->has_discarded_in_group;
}

/* A statement of the protocol's that SQL's EXECUTE runs. Its arguments are out of sight. */
static void note_run(struct tracker *tracker, const char *name)
{
    const struct prepared *prepared = prepared_find(tracker->session, name);
    if (!prepared)
        return;
    const struct sql_result *scan = &prepared->statement->scan;
    uint32_t flags = scan->flags;
    for (uint32_t i = 0; i < scan->fact_count; i++)
        flags |= note_fact(tracker, &scan->facts[i], NULL);
    note_flags(tracker, flags);
    note_names(tracker, scan);
    if (flags & ~(SQL_WRITES | SQL_BATCHABLE))
        tracker->changes.flags |= SQL_OPAQUE;
}

static uint32_t note_facts(struct tracker *tracker, const struct sql_result *scan,
                           const struct message *bind)
{
    uint32_t bound_flags = 0, bound_calls = 0;
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        if (fact->kind == SQL_FACT_EXECUTE)
            note_run(tracker, fact->name);
        else
            bound_flags |= note_fact(tracker, fact, bind);
        bound_calls += fact->kind == SQL_FACT_SET_CONFIG;
    }
    uint32_t undecided = bound_calls == scan->fact_count ? SQL_SETTINGS : 0;
    return (scan->flags & ~undecided) | bound_flags;
}

void tracker_note(struct tracker *tracker, const struct sql_result *scan,
                  const struct message *bind)
{
    bool has_run_code = tracker->has_snapshot;
    tracker->changes.has_run = true;
    tracker->has_snapshot =
        !scan || (!scan->ends_block && (tracker->has_snapshot || !scan->runs_no_code));
    if (!scan) {
        tracker->changes.wrote = true;
        return;
    }
    if (tracker->binding.is_open || scan->rolls_back || buffer_size(&tracker->forecast.awaited))
        void_forecast(tracker);
    tracker->binding.is_open = false;
    if (scan->block == SQL_BLOCK_MAY_OPEN || (scan->block == SQL_BLOCK_ENDS && !bind))
        tracker->changes.block = scan->block;
    note_names(tracker, scan);
    tracker->changes.may_hide_state |= scan->may_hide_state;
    /* Code that is gone by the end of its transaction is in no catalog that we could read. */
    if (tracker->changes.may_hide_state && !scan->runs_no_code &&
        (has_run_code || !scan->is_single))
        backend_close_on_release(tracker->backend, "code that was changed there may have run");
    tracker->changes.wrote |= (scan->flags & SQL_WRITES) != 0;
    if (!scan->fact_count && !(scan->flags & ~(SQL_WRITES | SQL_BATCHABLE)))
        return;
    uint32_t flags = scan->fact_count ? note_facts(tracker, scan, bind) : scan->flags;
    struct forecast_input input = { .pool = pool_of(tracker->backend),
                                    .session = tracker->session,
                                    .scan = scan,
                                    .bind = bind,
                                    .is_next = !pending_may_bring_rows(&tracker->backend->pending),
                                    .in_doubt = tracker->changes.flags };
    bool needs_forecast = tracker_tracks_state(tracker) &&
                          flags & (SQL_SETTINGS | SQL_RESETS | SQL_ADVISORY | SQL_RELEASES);
    note_flags_except(tracker, flags,
                      needs_forecast ? forecast_add(&tracker->forecast, &input) : 0);
}

void tracker_note_bind(struct tracker *tracker, const struct sql_result *scan, uint64_t portal)
{
    tracker->binding = (struct binding){
        .portal = portal,
        .block = scan->block,
        .is_open = true,
        .is_exact = scan->is_exact,
        .discards_all = scan->fact_count && scan->facts[0].kind == SQL_FACT_DISCARD_ALL,
    };
}

struct binding tracker_note_execute(struct tracker *tracker, uint64_t portal)
{
    struct binding binding = tracker->binding;
    if (!binding.is_open || binding.portal != portal) {
        if (buffer_size(&tracker->forecast.awaited))
            void_forecast(tracker);
        return (struct binding){ 0 };
    }
    tracker->binding.is_open = false;
    if (binding.block != SQL_BLOCK_STAYS)
        tracker->changes.block = binding.block;
    return binding;
}

bool tracker_will_be_idle(const struct tracker *tracker)
{
    return tracker->changes.block == SQL_BLOCK_STAYS ? tracker->backend->pending.status == 'I'
                                                     : tracker->changes.block == SQL_BLOCK_ENDS;
}

static bool is_large_object_function(uint32_t oid)
{
    return oid == 715 || (oid >= 952 && oid <= 958) || oid == 964 || oid == 1004 ||
           (oid >= 3170 && oid <= 3172);
}

/* The first argument of a FunctionCall, into zeroed memory. False if it cannot be a name. */
static bool read_called_name(struct reader *arguments, char name[MAX_BOUND_NAME + 1])
{
    read_bytes(arguments, (size_t)read_u16(arguments) * 2);
    read_u16(arguments);
    struct span text = read_value(arguments);
    if (arguments->overran || !text.data || text.size > MAX_BOUND_NAME)
        return false;
    memcpy(name, text.data, text.size);
    return true;
}

struct sql_result tracker_scan_call(const struct message *call)
{
    char name[MAX_BOUND_NAME + 1] = "";
    struct reader reader = reader_over(call->body);
    uint32_t oid = read_u32(&reader);
    if (oid == OID_SET_CONFIG && read_called_name(&reader, name) && read_u32(&reader) == UINT32_MAX)
        return (struct sql_result){ .resets = sql_setting_mask(name) };
    return (struct sql_result){ .names = { oid >= FIRST_USER_OID, .few = { KEY_OF_ANY_NAME } } };
}

static void note_called_set_config(struct tracker *tracker, struct reader *arguments)
{
    char name[MAX_BOUND_NAME + 1] = "";
    if (!read_called_name(arguments, name)) {
        doubt(tracker);
        return;
    }
    note_set(tracker, name, false);
    tracker->changes.flags |= SQL_SETTINGS;
    if (strcasecmp(name, "seed") == 0)
        tracker_add_pins(tracker, PIN_SEED);
}

void tracker_note_call(struct tracker *tracker, const struct message *call)
{
    struct reader reader = reader_over(call->body);
    uint32_t oid = read_u32(&reader);
    tracker->changes.has_run = tracker->has_snapshot = true;
    if (oid == OID_SET_CONFIG)
        note_called_set_config(tracker, &reader);
    else if (oid == OID_SETSEED)
        tracker_add_pins(tracker, PIN_SEED);
    else if (!is_large_object_function(oid))
        note_flags(tracker, SQL_OPAQUE);
    if (oid >= FIRST_USER_OID)
        note_names(tracker, &(struct sql_result){ .names = { 1, .few = { KEY_OF_ANY_NAME } } });
}

void tracker_note_close(struct tracker *tracker, uint8_t kind)
{
    if (tracker->session->pins & (kind == 'S' ? PIN_PREPARE : PIN_CURSOR))
        tracker->changes.flags |= SQL_RELEASES;
}

bool tracker_note_sync(struct tracker *tracker)
{
    bool must_wait = tracker->changes.affects_lexing || buffer_size(&tracker->changes.resets);
    /* Its portal may run later, or never. */
    if (tracker->binding.is_open || buffer_size(&tracker->changes.resets))
        void_forecast(tracker);
    tracker->binding.is_open = false;
    tracker->changes.startup_was_reset |= buffer_size(&tracker->changes.resets) > 0;
    tracker->changes.affects_lexing = tracker->guard.doubts_catalog = tracker->prepares_to_move =
        false;
    statement_assign(&tracker->preparing.group_unnamed, NULL);
    return must_wait;
}

void tracker_note_report(struct tracker *tracker, struct span report)
{
    /* PostgreSQL 13 also reports a value that has stayed as it was. */
    struct pair pair;
    const char *was = pairs_next(&report, &pair)
                          ? pairs_find(atom_span(tracker->backend->parameters), pair.name)
                          : NULL;
    tracker->name.is_in_doubt |= !was || strcmp(was, pair.value) != 0;
    if (!tracker->changes.parameters_before && tracker_tracks_state(tracker))
        atom_assign(&tracker->changes.parameters_before, tracker->backend->parameters);
}

void tracker_note_ready(struct tracker *tracker, bool is_last)
{
    uint8_t status = tracker->backend->pending.status;
    note_commit(tracker);
    tracker->changes.affects_logins &= !is_last || status != 'I';
    tracker->changes.affects_catalog &= !is_last || status != 'I';
    stored_code_note_end(&tracker->stored_code, tracker_catalog(tracker));
    if (is_last) {
        vacating_end(&tracker->vacating);
        tracker->changes.block = SQL_BLOCK_STAYS;
    }
    buffer_free(&tracker->names.first_error);
    /* Whatever a failed transaction has reset will be rolled back. */
    if (is_last && status == 'E')
        buffer_free(&tracker->changes.resets);
    if (status != 'I')
        return;
    if (is_last) {
        tracker->changes.defined_resets = 0;
        tracker->changes.defines_lasting = tracker->changes.may_hide_state = false;
    }
    if (tracker->changes.parameters_before &&
        tracker->changes.parameters_before != tracker->backend->parameters &&
        !((tracker->changes.flags | tracker->forecast.flags) & (SQL_SETTINGS | SQL_RESETS)))
        note_flags(tracker, SQL_OPAQUE);
    atom_assign(&tracker->changes.parameters_before, NULL);
    if (is_last && buffer_size(&tracker->forecast.awaited))
        void_forecast(tracker);
    if (is_last && tracker->forecast.flags)
        tracker_set_pins(tracker,
                         forecast_fulfil(&tracker->forecast, tracker->session, tracker->backend));
}

void tracker_note_state_read(struct tracker *tracker)
{
    if (tracker->questions & PIN_ADVISORY_LOCK)
        tracker->forecast.lock_count = 0;
    tracker->changes.flags = 0;
    tracker->changes.startup_was_reset = tracker->changes.code_has_reset = false;
    buffer_free(&tracker->changes.resets);
}
