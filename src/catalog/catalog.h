/*
 * catalog.h - what a pool knows of its database's stored code (suspects.h), and how old that is.
 *
 * It is trusted for about a second after its fingerprint was checked, and not past DDL through
 * droverd that may have made new suspects. Whoever reads or checks it (catalog_check.h) publishes
 * the outcome for the whole daemon, in a ring of shared memory that may overwrite anything.
 */
#pragma once

#include "catalog/suspects.h"
#include "cluster/pool_settings.h"
#include "ipc/process.h"

struct catalog_stamp {
    uint64_t fingerprint; /* 0 if it could not be read */
    int64_t checked_at;   /* when that check was sent */
    int64_t period;       /* for how long a check counts */
};

struct catalog {
    struct process *process;
    const struct pool_settings *settings;
    const char *database;
    uint64_t identity; /* of the database, and of the settings that shape its suspects */
    bool is_apart;     /* see catalog_set_apart() */
    struct catalog_record *record;
    struct atom *suspects;
    uint32_t generation; /* rises when they change */
    struct catalog_stamp stamp;
    uint64_t checksum, ring_position; /* of the suspects */
};

/* Again after each reload; all zero before the first. It borrows its arguments. */
void catalog_configure(struct catalog *catalog, struct process *process, const char *database,
                       const struct pool_settings *settings);
void catalog_clear(struct catalog *catalog);

/* Its user may not read all of it. What it learns from now on is not shared with those who may. */
void catalog_set_apart(struct catalog *catalog);

/* For statements that end now: a check is recent enough if it was sent at this time or later. */
int64_t catalog_oldest_good_check(const struct catalog *catalog, int64_t now);

/* Takes up what others have published, if it needs to. */
bool catalog_was_checked_since(struct catalog *catalog, int64_t time);

static inline bool catalog_is_near_expiry(const struct catalog *catalog, int64_t now)
{
    return now - catalog->stamp.checked_at > catalog->stamp.period * 3 / 4;
}

/* Whether it is about to expire: one caller then has it checked, so that the others need not. */
bool catalog_is_ageing(const struct catalog *catalog, int64_t now);
bool catalog_claim_check(struct catalog *catalog, int64_t now);

/* One process at a time reads it. A claim lapses by itself, since its holder may die or hang. */
bool catalog_is_being_read(const struct catalog *catalog, int64_t now);
bool catalog_claim_read(struct catalog *catalog, int64_t now);
void catalog_release_read(struct catalog *catalog, int64_t claimed_at);

/* DDL has been committed that may have made new suspects. */
void catalog_note_change(struct catalog *catalog);

/* Takes up whatever is newer in shared memory. */
void catalog_catch_up(struct catalog *catalog);

/* The outcome of a check; and, unless `table` is empty, of a reading. */
void catalog_publish(struct catalog *catalog, struct catalog_stamp stamp, struct span table);

/*
 * For the sightings: that a statement has used the name at all; or with NAME_IS_OBJECT, that it has
 * used it for an object which was there when the catalog was as it is now.
 */
static inline uint64_t catalog_sighting(const struct catalog *catalog, uint32_t entry)
{
    return (catalog->identity + (entry & NAME_IS_OBJECT ? catalog->stamp.fingerprint + 2 : 0)) ^
           (entry & ~(uint32_t)NAME_USES);
}

static inline bool catalog_has_seen(const struct catalog *catalog, uint32_t entry)
{
    return sightings_has(&catalog->process->shared->sightings, catalog_sighting(catalog, entry));
}

static inline void catalog_note_seen(const struct catalog *catalog, uint32_t entry)
{
    struct sightings *sightings = &catalog->process->shared->sightings;
    sightings_add(sightings, catalog_sighting(catalog, entry));
    sightings_add(sightings, catalog_sighting(catalog, entry & ~(uint32_t)NAME_IS_OBJECT));
}
