/* Which file a path means to the job: the project's, or the snapshot's copy of it.
 *
 * This runs in signal handlers, after vfork and inside malloc. So it takes no lock, allocates nothing, and asks the
 * kernel directly. */

enum kind { CONFIG, SOURCE, PROGRAM, LARGE_PROGRAM, FOLDER, NAME }; /* a NAME is a link's name or path, or an ending */
enum use { STAT, LOOK, READ, RUN, CREATE, MAY_WRITE, WRITE, REMOVE }; /* CREATE leaves a file that exists */
enum state { SAME, WRITTEN, EDITED, DELETED }; /* a job has WRITTEN it; someone else has EDITED or DELETED it */

/* The file `index`, which snapshot/preload.py writes. Each uint32_t but `count` is the offset of a string in it. */
struct entry {
    uint32_t name, real, copy;
    uint8_t kind, may_be_written, seen_by_make, was_said, was_loaded, was_read; /* all but `kind` are this process's own */
    int64_t size, mtime; /* of a LARGE_PROGRAM, whose copy is a hard link */
};
static struct {
    uint32_t count, root;
    int64_t settled, written_from; /* a time safely before the snapshot; the size that `written` had then */
    struct entry entries[];        /* sorted by name */
} *snapshot;

static bool is_on, is_python, is_shell, is_git, is_make, is_touch, is_rehearsal, has_read_script;
static const char *mounts = ""; /* INSIDE:HOST: for each folder of the project that a container shows elsewhere */
static int open_count; /* of the entries with may_be_written */

#define TEXT(offset) ((const char *)snapshot + (offset))
#define EACH(e) for (struct entry *e = snapshot->entries; e < snapshot->entries + snapshot->count; e++)
/* One string on the caller's stack, no longer than it must be: a thread may have only 16 KiB. */
#define JOIN(...) ({ const char *parts[] = {__VA_ARGS__, NULL}; join(__builtin_alloca(size_of(parts)), parts); })
#define OWN(...) JOIN(TEXT(snapshot->root), "/.expcompile/", __VA_ARGS__)
#define DIGITS(number) digits((char[21]){0}, number)
#define DRAFT(path) JOIN(path, ".", DIGITS(syscall(SYS_gettid)), ".tmp")
#define SAY(...) put(2, JOIN("expcompile: ", __VA_ARGS__, "\n"))
#define SLOW __attribute__((noinline)) static /* its buffers stay off the stack of an ordinary call */

static int open_at(int dir, const char *path, int flags, int mode) {
    return syscall(SYS_openat, dir, path, flags | O_CLOEXEC, mode);
}
static int stat_of(const char *path, struct stat *facts) {
    return syscall(SYS_newfstatat, AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW);
}
static bool exists(const char *path) { return !stat_of(path, &(struct stat){0}); }
static void shut(int file) { syscall(SYS_close, file); }
static void put(int file, const char *text) { syscall(SYS_write, file, text, strlen(text)); }
static int64_t mtime_of(const struct stat *facts) { return facts->st_mtim.tv_sec * 1000000000 + facts->st_mtim.tv_nsec; }
static const char *base_name(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

static const char *below(const char *folder, const char *path) { /* the rest of the path, from its slash */
    size_t length = strlen(folder);
    return !strncmp(folder, path, length) && path[length] == '/' ? path + length : NULL;
}

static bool is_among(const char *word, const char *words) { /* each of which has a space on both sides */
    for (const char *found = words; *word && (found = strstr(found + 1, word));)
        if (found[-1] == ' ' && found[strlen(word)] == ' ') return true;
    return false;
}

SLOW size_t size_of(const char **parts) {
    size_t size = 1;
    while (*parts) size += strlen(*parts++);
    return size;
}

SLOW char *join(char *buffer, const char **parts) {
    for (char *end = buffer; *parts;) end = stpcpy(end, *parts++);
    return buffer;
}

static char *digits(char buffer[21], uint64_t number) {
    *(buffer += 20) = 0;
    do *--buffer = '0' + number % 10;
    while (number /= 10);
    return buffer;
}

/* ---- Finding a path in the index ---- */

static struct entry *find(const char *name, const char *real) { /* any entry of that name, if `real` is NULL */
    struct entry *low = snapshot->entries, *end = low + snapshot->count, *high = end;
    while (low < high) {
        struct entry *middle = low + (high - low) / 2;
        int order = strcmp(TEXT(middle->name), name);
        if (!order && real) order = strcmp(TEXT(middle->real), real);
        if (!order) return middle;
        if (order < 0) low = middle + 1;
        else high = middle;
    }
    return NULL;
}

static struct entry *entry_of(const char *real) { return find(base_name(real), real); }

static void as_on_host(char real[PATH_MAX]) {
    for (const char *inside = mounts, *host, *next; (host = strchr(inside, ':')) && (next = strchr(host + 1, ':')); inside = next + 1) {
        size_t old = host++ - inside, new = next - host;
        if (strncmp(real, inside, old) || (real[old] && real[old] != '/') || strlen(real) + new >= PATH_MAX) continue;
        memmove(real + new, real + old, strlen(real + old) + 1);
        memcpy(real, host, new);
        return;
    }
}

static bool path_of(int file, char real[PATH_MAX]) {
    long length = syscall(SYS_readlinkat, AT_FDCWD, JOIN("/proc/self/fd/", DIGITS(file)), real, PATH_MAX - 1);
    if (length > 0) real[length] = 0, as_on_host(real);
    return length > 0;
}

/* Like realpath, for a path whose last parts need not exist. */
SLOW bool resolve(int dir, const char *path, bool follow, char real[PATH_MAX]) {
    size_t cut = strlen(path);
    if (cut >= PATH_MAX) return false;
    int file = open_at(dir, strcpy(real, path), O_PATH | (follow ? 0 : O_NOFOLLOW), 0);
    while (file < 0 && errno == ENOENT && cut) {
        while (cut && path[--cut] != '/') {}
        strcpy(real + cut, cut ? "" : *path == '/' ? "/" : ".");
        file = open_at(dir, real, O_PATH, 0);
    }
    if (file < 0) return false;
    bool is_known = path_of(file, real) && strlen(real) + strlen(path + cut) + 2 < PATH_MAX;
    shut(file);
    if (!is_known) return false;
    char *end = real + (real[1] ? strlen(real) : 0);
    if (path[cut] && path[cut] != '/') *end++ = '/';
    if (path[cut])
        for (end = stpcpy(end, path + cut); end[-1] == '/';) *--end = 0;
    return true;
}

/* ---- What the job's processes tell each other ---- */

/* A file in .expcompile/marks. task.sh prints those that end in .log. With .own, the job has written to the copy.
 * With .open, it has the project's file open both ways, so a change is its own. */
#define MARK(real, ending) OWN("marks/", DIGITS(hash_of(real)), ending)

static uint64_t hash_of(const char *text) { /* FNV-1a */
    uint64_t hash = 14695981039346656037u;
    while (*text) hash = (hash ^ (uint8_t)*text++) * 1099511628211u;
    return hash;
}

SLOW bool has_mark(const char *real, const char *ending) { return exists(MARK(real, ending)); }

SLOW void set_mark(const char *real, const char *ending, const char *text) {
    int file = open_at(AT_FDCWD, MARK(real, ending), O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file >= 0) put(file, JOIN("expcompile: ", real, text, "\n")), shut(file);
}

/* Where the list of what jobs have written since the snapshot first names it, or 0. All snapshots of an output folder
 * share the list, and each begins with an empty line. */
SLOW long written_at(const char *real, bool since_latest) {
    char buffer[2048];
    int file = open_at(AT_FDCWD, OWN("written"), O_RDONLY, 0);
    const char *rest = real; /* of the line; NULL once it differs */
    long found = 0;
    for (long at = snapshot->written_from, count; (count = syscall(SYS_pread64, file, buffer, sizeof buffer, at)) > 0; at += count)
        for (char *c = buffer; c < buffer + count; c++) {
            if (*c == '\n' && rest && !*rest && !found) found = at + (c - buffer);
            if (*c == '\n' && rest == real && since_latest) found = 0;
            rest = *c == '\n' ? real : rest && *rest && *rest == *c ? rest + 1 : NULL;
        }
    if (file >= 0) shut(file);
    return found;
}

static bool is_written(const char *real, bool since_latest) { return written_at(real, since_latest); }

SLOW uint64_t hash_of_file(const char *path) {
    char buffer[1024];
    uint64_t hash = hash_of("");
    int file = open_at(AT_FDCWD, path, O_RDONLY, 0);
    for (long count; (count = syscall(SYS_read, file, buffer, sizeof buffer)) > 0;)
        for (char *c = buffer; c < buffer + count; c++) hash = (hash ^ (uint8_t)*c) * 1099511628211u;
    if (file >= 0) shut(file);
    return hash;
}

/* Many programs write their config back. So the first job to write a file also lists what it held until then, and
 * whether it was read, in which case later snapshots still copy it. */
SLOW void note_version(const struct entry *e) {
    const char *real = TEXT(e->real);
    int file = e->kind > SOURCE || strchr(real, '\n') ? -1 : open_at(AT_FDCWD, OWN("written"), O_WRONLY | O_APPEND, 0);
    if (file < 0) return;
    put(file, JOIN("=", real, "\n", DIGITS(hash_of_file(TEXT(e->copy))), real, "\n"));
    if (e->was_read) put(file, JOIN("<", real, "\n"));
    shut(file);
}

/* Not if it had been edited first, and the job that wrote it was submitted with that edit. */
SLOW bool is_output(const struct entry *e) {
    const char *real = TEXT(e->real);
    long written = written_at(real, false), any = written ? written_at(JOIN("=", real), false) : 0;
    if (!any || any > written) return written;
    long ours = written_at(JOIN(DIGITS(hash_of_file(TEXT(e->copy))), real), false);
    return ours && ours < written;
}

/* From now on the file is output, and a link to it takes the place of its copy. */
SLOW void note_written(const char *real, const char *copy) {
    int file = strchr(real, '\n') ? -1 : open_at(AT_FDCWD, OWN("written"), O_WRONLY | O_APPEND, 0);
    if (file < 0) return;
    put(file, JOIN(real, "\n")), shut(file);
    const char *draft = copy ? DRAFT(copy) : NULL;
    if (draft && !syscall(SYS_symlinkat, real, AT_FDCWD, draft)) syscall(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, copy);
}

SLOW void note_if_new(char *real) {
    char *copy = JOIN(TEXT(snapshot->root), real), *slash = strrchr(real, '/');
    if (!slash) return;
    *slash = 0;
    struct entry *folder = entry_of(real);
    *slash = '/';
    if (folder && folder->kind == FOLDER && !exists(copy)) note_written(real, copy);
    else if (!strcmp(strrchr(slash, '.') ?: "", ".py")) { /* for expcompile_outside.py */
        int file = open_at(AT_FDCWD, OWN("generated"), O_WRONLY | O_APPEND | O_CREAT, 0600);
        if (file >= 0) put(file, JOIN(real, "\n")), shut(file);
    }
}

/* Makes `to` a new file, with the mode of `from` and perhaps its contents. Gives 0, or -1 and errno. */
SLOW int copy_over(int from_dir, const char *from, int to_dir, const char *to, bool is_empty) {
    const char *draft = DRAFT(to);
    struct stat facts;
    long count = -1;
    int in = open_at(from_dir, from, O_RDONLY, 0), out = -1;
    if (in >= 0 && !syscall(SYS_newfstatat, in, "", &facts, AT_EMPTY_PATH))
        out = open_at(to_dir, draft, O_WRONLY | O_CREAT | O_TRUNC, facts.st_mode & 0777);
    while (out >= 0 && (count = syscall(SYS_sendfile, out, in, NULL, is_empty ? 0L : 1L << 30)) > 0) {}
    if (in >= 0) shut(in);
    if (out >= 0) shut(out);
    return count ? -1 : syscall(SYS_renameat, to_dir, draft, to_dir, to);
}

/* Before a write to a copy, which other snapshots or the project may share. If it fails, so must the write. */
static bool make_own(const struct entry *e) {
    struct stat facts;
    return stat_of(TEXT(e->copy), &facts) || facts.st_nlink == 1 || !copy_over(AT_FDCWD, TEXT(e->copy), AT_FDCWD, TEXT(e->copy), false);
}

/* Before a rehearsal writes through a link to a file of the project, a file of its own takes the link's place. */
SLOW bool make_own_link(int dir, const char *path, bool is_empty) {
    char real[PATH_MAX];
    struct stat facts;
    int error = errno;
    bool is_link = !syscall(SYS_newfstatat, dir, path, &facts, AT_SYMLINK_NOFOLLOW) && S_ISLNK(facts.st_mode);
    bool is_ours = is_link && resolve(dir, path, false, real) && below(TEXT(snapshot->root), real);
    bool leads_out = is_ours && resolve(dir, path, true, real) && !below(TEXT(snapshot->root), real);
    bool has_failed = leads_out && !stat_of(real, &facts) && S_ISREG(facts.st_mode) && copy_over(dir, path, dir, path, is_empty);
    errno = error;
    return !has_failed;
}

/* ---- What has become of a file ---- */

SLOW bool differ(const char *one, const char *other) { /* not if either cannot be read */
    char ours[1024], theirs[sizeof ours];
    int a = open_at(AT_FDCWD, one, O_RDONLY, 0), b = open_at(AT_FDCWD, other, O_RDONLY, 0);
    bool is_different = false;
    for (long count = 1; a >= 0 && b >= 0 && count > 0 && !is_different;) {
        count = syscall(SYS_read, a, ours, sizeof ours);
        is_different = count >= 0 && (syscall(SYS_read, b, theirs, sizeof ours) != count || memcmp(ours, theirs, count));
    }
    if (a >= 0) shut(a);
    if (b >= 0) shut(b);
    return is_different;
}

static bool is_as_listed(const struct entry *e, const struct stat *facts) {
    return facts->st_size == e->size && mtime_of(facts) == e->mtime;
}

SLOW enum state state_of(const struct entry *e, enum use use) {
    struct stat live, copy;
    const char *real = TEXT(e->real);
    bool has_copy = !stat_of(TEXT(e->copy), &copy);
    if (has_copy && S_ISLNK(copy.st_mode)) return WRITTEN;
    if (!has_copy && e->kind != LARGE_PROGRAM && !has_mark(real, ".own")) return SAME; /* the snapshot is gone */
    if (stat_of(real, &live)) return errno != ENOENT ? SAME : is_written(real, false) ? WRITTEN : DELETED;
    if (!S_ISREG(live.st_mode)) return SAME;
    if (use >= READ && live.st_size > 1 << 16) { /* too large to compare at every read */
        int file = open_at(AT_FDCWD, real, O_RDONLY, 0);
        if (file >= 0) syscall(SYS_newfstatat, file, "", &live, AT_EMPTY_PATH), shut(file), use = LOOK;
    }
    if (e->kind == LARGE_PROGRAM) {
        if (is_as_listed(e, &live)) return SAME;
    } else if (has_copy && (live.st_size == copy.st_size || use >= READ)) {
        /* On NFS only opening a file shows a fresh edit, so times will not do before a read. */
        bool is_old = use < READ && mtime_of(&live) == mtime_of(&copy) && live.st_ctime < snapshot->settled;
        if (is_old || !differ(real, TEXT(e->copy))) return SAME;
    }
    if (has_mark(real, ".open")) note_written(real, TEXT(e->copy));
    if (is_output(e)) return WRITTEN;
    if (has_copy && live.st_mode & ~copy.st_mode & S_IXUSR) /* the job may have run chmod before the edit */
        syscall(SYS_fchmodat, AT_FDCWD, TEXT(e->copy), copy.st_mode | S_IXUSR);
    return EDITED;
}

static bool is_in(const struct entry *folder, const struct entry *e) {
    const char *rest = e->kind != NAME ? below(TEXT(folder->real), TEXT(e->real)) : NULL;
    return rest && !strchr(rest + 1, '/');
}

static bool is_missed(const struct entry *e) { return !exists(TEXT(e->real)) && state_of(e, LOOK) == DELETED && exists(TEXT(e->copy)); }

/* Only a folder of code comes back, with all that was in it. Any other may be old output, deleted to make room. */
SLOW bool has_lost_code(const char *folder) {
    if (exists(folder)) return false;
    char *top = JOIN(folder), *slash; /* the outermost of the folders that are gone */
    while ((slash = strrchr(top, '/')) > top && (*slash = 0, !exists(top))) {}
    if (slash) *slash = '/';
    bool was_code = false, is_lost = false;
    EACH(e) {
        if (e->kind > SOURCE || !below(top, TEXT(e->real))) continue;
        bool is_code = !was_code && e->kind == SOURCE, is_within = !is_lost && below(folder, TEXT(e->real));
        if ((is_code || is_within) && is_missed(e)) was_code |= is_code, is_lost |= is_within;
        if (was_code && is_lost) return true;
    }
    return false;
}

/* After a call has failed. If it needed a folder of code that is gone, this makes that folder again. */
SLOW bool has_made_room(int dir, const char *path, bool is_folder) {
    char real[PATH_MAX];
    if (errno != ENOENT || !is_on || is_git || !path) return false;
    bool is_known = resolve(dir, path, true, real);
    if (is_known && !is_folder) *strrchr(real, '/') = 0;
    struct entry *folder = is_known ? entry_of(real) : NULL;
    bool is_lost = folder && folder->kind == FOLDER && has_lost_code(real);
    for (char *end = real + 1; is_lost && end[-1]; end++) {
        struct stat facts;
        char after = *end;
        if (after && after != '/') continue;
        *end = 0;
        if (!stat_of(JOIN(TEXT(snapshot->root), real), &facts)) syscall(SYS_mkdirat, AT_FDCWD, real, facts.st_mode & 0777);
        *end = after;
    }
    errno = ENOENT;
    return is_lost;
}

static void stop_for(const struct entry *e) {
    SAY(TEXT(e->real), " has been built again since the job was submitted. `expcompile retry` runs all code as it is now.");
    _exit(3);
}

/* ---- The decision ---- */

#define AS_SUBMITTED " has changed; this run has read it as it was submitted"

/* To make, an edited source must look newer than whatever has been built from the edit. So it sees a mark's time. */
SLOW const char *for_make(struct entry *e, enum use use) {
    static char mark[PATH_MAX]; /* make has one thread */
    const char *real = TEXT(e->real);
    if (!is_make || use != STAT || e->kind > SOURCE || state_of(e, use) != EDITED || has_mark(real, ".own")) return NULL;
    e->seen_by_make = true;
    set_mark(real, ".time", "");
    return has_mark(real, ".time") ? strcpy(mark, MARK(real, ".time")) : NULL;
}

static const char *for_path_in_copy(struct entry *e, enum use use) {
    if (use == RUN && e->kind == PROGRAM && state_of(e, use) == WRITTEN) return TEXT(e->real);
    if (use != MAY_WRITE && use != WRITE) return for_make(e, use);
    set_mark(TEXT(e->real), ".own", "");
    return make_own(e) ? NULL : "";
}

static const char *for_writing(struct entry *e, enum state state, enum use use) {
    const char *real = TEXT(e->real), *copy = TEXT(e->copy);
    if (state == SAME && use == CREATE && e->kind != LARGE_PROGRAM) return NULL; /* that is known by its time */
    if (state == SAME && use == MAY_WRITE && !is_python && !is_shell) { /* Fortran and C++ open their input so */
        if (!__sync_lock_test_and_set(&e->may_be_written, 1)) __sync_fetch_and_add(&open_count, 1);
        set_mark(real, ".open", "");
        return NULL;
    }
    if (state == SAME || state == WRITTEN || is_git || (state == DELETED && (use == WRITE || !exists(copy)))) {
        if (state == SAME && exists(copy)) note_version(e);
        if (state != WRITTEN || !is_written(real, true)) note_written(real, copy);
        return NULL;
    }
    if (use == MAY_WRITE) set_mark(real, ".log", AS_SUBMITTED);
    if (state == EDITED && use >= WRITE && !has_mark(real, ".own"))
        SAY(real, " has changed since the job was submitted, and is left as it is. The job writes to ", copy);
    set_mark(real, ".own", "");
    return use == REMOVE || make_own(e) ? copy : "";
}

static const char *for_reading(struct entry *e, enum state state, enum use use) {
    const char *real = TEXT(e->real), *copy = TEXT(e->copy);
    if (use == READ && is_shell && !has_read_script) { /* it reads as it runs, so an edit could reach it halfway */
        has_read_script = true;
        if (state == SAME && e->kind == SOURCE && exists(copy)) return copy;
    }
    if (state == SAME || state == WRITTEN || is_git) return NULL;
    struct stat facts;
    if (e->kind == LARGE_PROGRAM && (stat_of(copy, &facts) || !is_as_listed(e, &facts)) && !has_mark(real, ".own")) {
        if (use >= READ) stop_for(e);
        return NULL;
    }
    bool is_module = is_python && !strcmp(strrchr(real, '.') ?: "", ".py"); /* also read for each traceback */
    if ((use >= READ || state == DELETED) && !e->was_said && !is_module) {
        e->was_said = true;
        /* A script may be capturing another program's stderr, so that is told when the task ends. */
        if (is_python) SAY(real, " has changed; reading it as it was submitted");
        else set_mark(real, ".log", AS_SUBMITTED);
    }
    return for_make(e, use) ?: copy;
}

/* Code that someone added while the task waited. */
SLOW bool is_late(const struct entry *folder, const char *name) {
    struct stat facts, started;
    const char *ending = strrchr(name, '.');
    if (!ending || !is_among(ending, " .py .sh .bash .R .jl .pl .c .cc .cpp .cu .yaml .yml .toml ")) return false;
    const char *real = JOIN(TEXT(folder->real), "/", name);
    if (entry_of(real) || exists(JOIN(TEXT(folder->copy), "/", name))) return false;
    if (stat_of(real, &facts) || !S_ISREG(facts.st_mode) || stat_of(OWN("joined"), &started)) return false;
    if (facts.st_ctim.tv_sec * 1000000000 + facts.st_ctim.tv_nsec >= mtime_of(&started)) return false;
    if (is_written(real, false) || is_written(TEXT(folder->real), false)) return false;
    set_mark(real, ".log", " is newer than the job, and was left out of its folder's listing");
    return true;
}

/* Python asks so whether there is an optional config beside `__file__`. A program that needs the file just opens it. */
static bool asks_for_config(const char *path, enum use use) {
    return is_python && use <= LOOK && path && *path == '/' && is_among(strrchr(path, '.') ?: "", " .yaml .yml .toml ");
}

SLOW bool is_late_file(char *real) {
    char *slash = strrchr(real, '/');
    if (!slash) return false;
    *slash = 0;
    struct entry *folder = entry_of(real);
    *slash = '/';
    return folder && folder->kind == FOLDER && is_late(folder, slash + 1);
}

/* The path to use instead, or NULL. */
SLOW const char *instead_of(int dir, const char *path, enum use use, bool follow) {
    char real[PATH_MAX];
    if (!resolve(dir, path, follow, real)) return NULL;
    const char *in_copy = below(TEXT(snapshot->root), real);
    struct entry *e = entry_of(in_copy ? in_copy : real);
    if (!e && !in_copy && use >= CREATE && use != REMOVE) note_if_new(real);
    if (!e && asks_for_config(path, use) && is_late_file(real)) return "";
    if (!e || e->kind == NAME || (e->may_be_written && use <= MAY_WRITE)) return NULL;
    if (e->kind == FOLDER) return !in_copy && use <= READ && !is_git && has_lost_code(real) ? TEXT(e->copy) : NULL;
    if (in_copy) return for_path_in_copy(e, use);
    if (use == READ || use == MAY_WRITE) e->was_read = true;
    enum state state = e->may_be_written ? SAME : state_of(e, use);
    if (state == DELETED && e->kind == CONFIG && use < READ) {
        *strrchr(real, '/') = 0;
        if (!exists(real) && !has_lost_code(real)) return NULL;
    }
    return use >= CREATE ? for_writing(e, state, use) : for_reading(e, state, use);
}

/* For a path whose last part the snapshot does not know, this search in memory is all that happens. */
static bool may_be_listed(const char *path, bool may_be_new) {
    if (!is_on || !path) return false;
    char name[NAME_MAX + 1];
    const char *end = path + strlen(path), *start;
    while (end > path && end[-1] == '/') end--;
    for (start = end; start > path && start[-1] != '/';) start--;
    if (end - start > NAME_MAX) return false;
    memcpy(name, start, end - start), name[end - start] = 0;
    const char *ending = may_be_new ? strrchr(name, '.') : NULL;
    return (find(name, NULL) || (ending && find(ending, NULL))) && !strstr(path, "/site-packages/");
}

/* A link to code leads where it did, though someone has pointed it elsewhere, deleted it or saved a file over it. */
SLOW const char *as_linked(int dir, const char *path, enum use use, bool follow) {
    char real[PATH_MAX];
    struct entry *link = entry_of(base_name(path)) && resolve(dir, path, false, real) ? entry_of(real) : NULL;
    if (!link || link->kind != NAME || is_written(real, false)) return path;
    if (use >= CREATE && (!follow || is_git)) note_written(real, NULL);
    if (!follow || is_git || !resolve(AT_FDCWD, TEXT(link->copy), true, real)) return path;
    struct entry *target = entry_of(below(TEXT(snapshot->root), real) ?: real);
    return target && resolve(dir, path, true, real) && entry_of(real) != target && !below(TEXT(snapshot->root), real) ? TEXT(target->real) : path;
}

/* For dirname(__file__) + "/../data", the folder of code must be there. */
SLOW void make_way(int dir, const char *path, size_t length) {
    if (length >= PATH_MAX) return;
    char *folder = memcpy(__builtin_alloca(length + 1), path, length);
    int error = errno;
    folder[length] = 0;
    if (may_be_listed(folder, false) && syscall(SYS_faccessat, dir, folder, F_OK)) has_made_room(dir, folder, true);
    errno = error;
}

SLOW const char *path_at(int dir, const char *path, enum use use, bool follow) {
    const char *up = is_on && path ? strstr(path, "/..") : NULL;
    if (up) make_way(dir, path, up - path);
    if (!may_be_listed(path, (use >= CREATE && use != REMOVE) || asks_for_config(path, use))) return path;
    int error = errno;
    const char *other = instead_of(dir, path = as_linked(dir, path, use, follow), use, follow);
    errno = error;
    return other ? other : path;
}

static const char *path_for(const char *path, enum use use) { return path_at(AT_FDCWD, path, use, true); }

/* For a file that this process has open both ways, when it closes that or ends. */
SLOW void note_if_changed(struct entry *e, bool is_closed) {
    int error = errno;
    if (state_of(e, READ) >= EDITED) note_written(TEXT(e->real), TEXT(e->copy));
    if (is_closed && __sync_lock_test_and_set(&e->may_be_written, 0)) {
        __sync_fetch_and_sub(&open_count, 1);
        syscall(SYS_unlinkat, AT_FDCWD, MARK(TEXT(e->real), ".open"), 0);
    }
    errno = error;
}

SLOW struct entry *open_as(int file) {
    char real[PATH_MAX];
    int error = errno;
    struct entry *e = path_of(file, real) ? entry_of(real) : NULL;
    errno = error;
    return e && e->may_be_written ? e : NULL;
}
