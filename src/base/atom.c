#include "base/atom.h"

static struct atom *atoms;

void atom_assign(struct atom **slot, struct atom *atom)
{
    struct atom *old = *slot;
    if (atom)
        atom->references++;
    *slot = atom;
    if (old && --old->references == 0) {
        HASH_DEL(atoms, old);
        free(old);
    }
}

static struct atom *intern(struct span bytes)
{
    struct atom *atom;
    HASH_FIND(hh, atoms, bytes.data, bytes.size, atom);
    if (atom)
        return atom;
    atom = malloc(sizeof *atom + bytes.size);
    if (!atom)
        return NULL;
    *atom = (struct atom){ .size = bytes.size };
    memcpy(atom->bytes, bytes.data, bytes.size);
    HASH_ADD_KEYPTR(hh, atoms, atom->bytes, atom->size, atom);
    if (atom->hh.tbl)
        return atom;
    free(atom);
    return NULL;
}

bool atom_set(struct atom **slot, struct span bytes)
{
    struct atom *atom = bytes.size ? intern(bytes) : NULL;
    if (bytes.size && !atom)
        return false;
    atom_assign(slot, atom);
    return true;
}

bool atom_take(struct atom **slot, struct buffer *bytes)
{
    bool stored = !bytes->failed && atom_set(slot, buffer_span(bytes));
    buffer_free(bytes);
    return stored;
}
