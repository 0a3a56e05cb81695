/* hba_fields.h - cut a line of pool_hba.conf into fields, which are lists of words. */
#pragma once

#include "parse/files.h"

enum {
    HBA_MAX_FIELDS = 8,      /* the longest rule, its map, and a further option */
    HBA_MAX_NAMES = 1000000, /* words in all, those of @files included */
    HBA_MAX_FILE_DEPTH = 10,
};

/* Words one after another, each as a byte that says how it was written, the text and a NUL. */
enum { HBA_BARE = 'b', HBA_QUOTED = 'q' };

struct hba_word {
    const char *text;
    bool quoted; /* and so never a keyword */
};

bool hba_next_word(struct span *words, struct hba_word *word);
bool hba_word_is(struct hba_word word, const char *keyword);

/* "+role" among users; "samegroup" or "samerole" among databases. These never match. */
bool hba_word_is_group(struct hba_word word, bool among_databases);

struct hba_source {
    struct files *files;
    struct problems *problems;
    const char *path;
    unsigned line;
    size_t word_count;
    bool is_pgbouncer; /* then only a word in lower case is a keyword */
};

typedef void hba_line_loader(struct hba_source *source, struct span line, void *context);

/*
 * Hands each line to `load`. In a file of PgBouncer's, a line that reports an error is skipped with
 * a warning, unless `is_vital`, which may be NULL, says that doing without it would be unsafe.
 */
void hba_each_line(struct hba_source *source, struct span contents,
                   bool (*is_vital)(struct span line), hba_line_loader *load, void *context);

struct hba_fields {
    uint8_t *storage; /* the caller's to free */
    size_t count;
    struct span field[HBA_MAX_FIELDS];
};

/* Puts the words of @files in their place. False after reporting an error. */
bool hba_split_line(struct hba_source *source, struct span line, struct hba_fields *fields);

/* Reports an error in the source's current line, and is false. */
#define HBA_ERROR(source, ...) \
    (problems_error((source)->problems, (source)->path, (source)->line, __VA_ARGS__), false)
