#include "monitor/wal_marks.h"

/* The first page of a segment has the longest header. No record is small enough to fit in that. */
enum { LONGEST_PAGE_HEADER = 40 };

static void thin_out(struct wal_marks *marks)
{
    size_t kept = 0;
    for (size_t i = 0; i < marks->count; i++)
        if (i % 2 == 0 || i >= marks->count / 2)
            marks->marks[kept++] = marks->marks[i];
    marks->count = kept;
}

void wal_marks_add(struct wal_marks *marks, struct wal_answer answer)
{
    /* What has been written with no commit since may not be flushed, and so not sent, for long. */
    bool has_no_commit = marks->count && answer.snapshot == marks->latest.snapshot;
    marks->latest = answer;
    if (has_no_commit) {
        marks->marks[marks->count - 1].last_at = answer.asked_at;
        return;
    }
    if (marks->count == MAX_WAL_MARKS)
        thin_out(marks);
    /* On a new page the position lies past the header, and an idle standby stops before that. */
    int64_t offset = answer.page_size > 0 ? answer.position % answer.page_size : 0;
    marks->marks[marks->count++] = (struct wal_mark){
        .first_at = answer.asked_at,
        .last_at = answer.asked_at,
        .position = answer.position - (offset <= LONGEST_PAGE_HEADER ? offset : 0),
        .xmax = answer.xmax,
    };
}

struct wal_progress wal_marks_judge(const struct wal_marks *marks, int64_t replayed, int64_t xmin)
{
    struct wal_progress progress = { 0 };
    for (size_t i = marks->count; i-- > 0;) {
        const struct wal_mark *mark = &marks->marks[i];
        /* Either it has got there, or it has seen the end of every transaction that had ended. */
        if (replayed >= mark->position || (xmin && xmin == mark->xmax)) {
            progress.current_at = mark->last_at;
            break;
        }
        progress.behind_since = mark->first_at;
    }
    return progress;
}
