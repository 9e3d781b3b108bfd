/* Listing a folder of the project, as a shell does for a wildcard: it shows the files that were submitted. */

static struct listing {
    DIR *dir;
    bool is_gone; /* its copy also holds caches, and links to data that went with it */
    struct entry *folder, *next; /* the search for deleted files has come this far */
    struct dirent64 deleted;
} listings[64];
static int listing_count;

static struct listing *listing_of(DIR *dir) {
    for (int n = 0; dir && __atomic_load_n(&listing_count, __ATOMIC_RELAXED) && n < 64; n++)
        if (__atomic_load_n(&listings[n].dir, __ATOMIC_RELAXED) == dir) return &listings[n];
    return NULL;
}

SLOW DIR *watched(DIR *dir, bool is_gone) { /* then `dir` is its copy */
    char real[PATH_MAX];
    struct stat facts;
    int error = errno;
    bool is_known = is_on && !is_git && dir && path_of(dirfd(dir), real);
    struct entry *folder = is_known ? entry_of((is_gone ? below(TEXT(snapshot->root), real) : NULL) ?: real) : NULL;
    if (folder && folder->kind == FOLDER && (is_gone || (!stat_of(real, &facts) && facts.st_ctime >= snapshot->settled)))
        for (struct listing *free = listings; free < listings + 64; free++)
            if (__sync_bool_compare_and_swap(&free->dir, NULL, dir)) {
                free->is_gone = is_gone, free->folder = folder, free->next = snapshot->entries;
                __sync_fetch_and_add(&listing_count, 1);
                break;
            }
    errno = error;
    return dir;
}

SLOW struct dirent64 *next_in(DIR *dir, struct dirent64 *(*read)(DIR *)) {
    struct listing *listing = listing_of(dir);
    if (!listing) return read(dir);
    struct dirent64 *found;
    int before = errno, error;
    do errno = 0, found = read(dir), error = errno;
    while (found && (listing->is_gone || is_late(listing->folder, found->d_name)));
    while (!found && !error && listing->next < snapshot->entries + snapshot->count) {
        struct entry *e = listing->next++;
        if (!is_in(listing->folder, e) || !(e->kind == FOLDER ? has_lost_code(TEXT(e->real)) : is_missed(e))) continue;
        found = &listing->deleted;
        found->d_ino = 1, found->d_reclen = sizeof *found, found->d_type = e->kind == FOLDER ? DT_DIR : DT_REG;
        strcpy(found->d_name, TEXT(e->name));
    }
    errno = error ? error : before;
    return found;
}

WRAP(DIR *, opendir, (const char *path)) {
    const char *other = path_for(path, LOOK);
    return watched(NEXT(opendir)(other), other != path);
}
WRAP(DIR *, fdopendir, (int file)) { return watched(NEXT(fdopendir)(file), false); }
WRAP(struct dirent64 *, readdir, (DIR *dir)) { return next_in(dir, NEXT(readdir)); }
WRAP(struct dirent64 *, readdir64, (DIR *dir)) { return next_in(dir, NEXT(readdir64)); }

WRAP(void, rewinddir, (DIR *dir)) {
    if (listing_of(dir)) listing_of(dir)->next = snapshot->entries;
    NEXT(rewinddir)(dir);
}

WRAP(int, closedir, (DIR *dir)) {
    struct listing *listing = listing_of(dir);
    if (listing) __sync_lock_release(&listing->dir), __sync_fetch_and_sub(&listing_count, 1);
    return NEXT(closedir)(dir);
}
