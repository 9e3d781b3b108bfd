/* Starting programs and loading libraries. Each program gets this library too, whatever became of LD_PRELOAD. */

static const char *library; /* its own path */
static bool keeps_python_hook;

/* The variable's list with `own` in it, and no entry of another snapshot. One that cannot be loaded is left out. */
static char *with_own(char *line, const char *name, const char *list, const char *own, bool goes_first) {
    char *start = stpcpy(line, name), *end = goes_first ? stpcpy(stpcpy(start, own), ":") : start;
    for (size_t length; *list; list += length + !!list[length]) {
        length = strcspn(list, goes_first ? ":" : ": ");
        memcpy(end, list, length), end[length] = 0;
        if (goes_first || (length && !strstr(end, "/expcompile_preload.so"))) end = stpcpy(end + length, ":");
    }
    if (!goes_first && exists(own)) end = stpcpy(stpcpy(end, own), ":"); /* last, so that the user's come first */
    end[end > start ? -1 : 0] = 0;
    return line;
}

static const char *value_in(char *const *env, const char *name) { /* NAME= */
    for (; env && *env; env++)
        if (!strncmp(*env, name, strlen(name))) return *env + strlen(name);
    return "";
}

/* Takes the entries that end so out of a variable's list, in place. */
static void drop_from(const char *name, const char *ending) {
    char *list = (char *)value_in(environ, name);
    for (char *end; (end = strstr(list, ending));) {
        char *start = end;
        while (start > list && start[-1] != ':') start--;
        end += strlen(ending);
        if (*end && *end != ':') list = end;
        else memmove(start - (!*end && start > list), end + !!*end, strlen(end + !!*end) + 1);
    }
}

static size_t length_of(char *const *words) {
    size_t count = 0;
    while (words && words[count]) count++;
    return count;
}

/* The C library searches PATH without asking this one. */
static const char *found_on_path(const char *name, char path[PATH_MAX]) {
    for (const char *list = value_in(environ, "PATH="); *list; list += *list == ':') {
        size_t length = strcspn(list, ":");
        if (length + strlen(name) + 3 > PATH_MAX) break;
        memcpy(path, length ? list : ".", length ? length : 1);
        strcpy(stpcpy(path + (length ? length : 1), "/"), name);
        if (!syscall(SYS_faccessat, AT_FDCWD, path_for(path, LOOK), X_OK)) return path;
        list += length;
    }
    return name;
}

/* Whether a program will not ask this library: it is linked statically, or is written in Go. */
SLOW bool is_deaf(const char *path) {
    union { ElfW(Ehdr) header; char bytes[4096]; } start = {0};
    int file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0);
    if (file < 0) return false;
    syscall(SYS_read, file, &start, sizeof start);
    shut(file);
    const ElfW(Phdr) *parts = (void *)(start.bytes + sizeof start.header);
    if (memcmp(start.bytes, ELFMAG "\2", SELFMAG + 1) || start.header.e_phoff != sizeof start.header) return false;
    for (int n = 0; n < start.header.e_phnum && n < 64; n++)
        if (parts[n].p_type == PT_INTERP) return memmem(start.bytes, sizeof start, "\4\0\0\0Go\0", 8); /* its note */
    return true;
}

/* The project's script can then be started, and has its usual $0. Its interpreter will get the copy. */
SLOW bool has_same_interpreter(const char *live, const char *copy) {
    char lines[2][257] = {{0}};
    for (int n = 0; n < 2; n++) {
        int file = open_at(AT_FDCWD, n ? copy : live, O_RDONLY, 0);
        if (file < 0) return false;
        syscall(SYS_read, file, lines[n], sizeof lines[n] - 1);
        shut(file);
        lines[n][strcspn(lines[n], "\n")] = 0;
    }
    return !strncmp(lines[0], "#!", 2) && !strcmp(lines[0], lines[1]) && !syscall(SYS_faccessat, AT_FDCWD, live, X_OK);
}

static const char *file_in(const char *word) { return *word == '-' && strchr(word, '=') ? strchr(word, '=') + 1 : word; }

/* Such a program gets the copy's path among its arguments. Only its options can tell which files it will write. */
static void name_copies(char **words, char *room, size_t size) {
    bool edits = false;
    for (char **word = words; *word; word++) edits |= is_among(*word, " -i --inplace --in-place ");
    for (char **word = words + 1; *word; word++) {
        const char *file = file_in(*word), *option = file == *word ? word[-1] : *word;
        bool is_output = !strcmp(option, "-o") || !strncmp(option, "--out", 5);
        const char *other = path_for(file, is_output || (edits && !word[1] && word - words > 2) ? WRITE : READ);
        size_t before = file - *word, length = before + strlen(other) + 1;
        if (other == file || length > size) continue;
        *word = memcpy(room, *word, before);
        strcpy(room + before, other);
        room += length, size -= length;
    }
}

struct start {
    int (*exec)(const char *, char *const *, char *const *);
    int (*spawn)(pid_t *, const char *, const void *, const void *, char *const *, char *const *);
    bool searches;
    pid_t *pid;
    const void *actions, *attributes;
};

static int call(const struct start *how, const char *path, char *const *words, char *const *env) {
    return how->exec ? how->exec(path, words, env) : how->spawn(how->pid, path, how->actions, how->attributes, words, env);
}

SLOW int start(const struct start *how, const char *path, char *const *words, char *const *env) {
    if (!is_on || !path) return call(how, path, words, env);
    const char *preloads = value_in(env, "LD_PRELOAD="), *imports = value_in(env, "PYTHONPATH=");
    bool has_lost_hook = keeps_python_hook && *imports && !strstr(imports, "/.expcompile");
    char *hook = JOIN(TEXT(snapshot->root), "/.expcompile"), preload_line[strlen(preloads) + strlen(library) + 16];
    char python_line[has_lost_hook ? strlen(imports) + strlen(hook) + 16 : 1], *new_env[length_of(env) + 3], **end = new_env;
    for (; env && *env; env++)
        if (strncmp(*env, "LD_PRELOAD=", 11) && !(has_lost_hook && !strncmp(*env, "PYTHONPATH=", 11))) *end++ = *env;
    *end++ = with_own(preload_line, "LD_PRELOAD=", preloads, library, false);
    if (has_lost_hook) *end++ = with_own(python_line, "PYTHONPATH=", imports, hook, true);
    *end = NULL;

    size_t count = length_of(words), named = 0; /* the arguments that may be files of the snapshot */
    for (size_t n = 1; n < count; n++) named += may_be_listed(file_in(words[n]), false);
    char found[PATH_MAX];
    int error = errno;
    bool is_on_path = how->searches && !strchr(path, '/');
    const char *place = is_on_path && (named || find(path, NULL)) ? found_on_path(path, found) : path;
    const char *program = is_on_path && place == path ? path : path_for(place, RUN);
    if (program != place && has_same_interpreter(place, program)) program = place;
    bool needs_names = named && count < 1000 && is_deaf(program);
    char *new_words[needs_names ? count + 1 : 1], room[needs_names ? 4 * PATH_MAX : 1];
    if (needs_names) name_copies(memcpy(new_words, words, sizeof new_words), room, sizeof room);
    errno = error;
    return call(how, program == place ? path : program, needs_names ? new_words : words, new_env);
}

#define WORDS char *const *
WRAP(int, execve, (const char *path, WORDS words, WORDS env)) { return start(&(struct start){.exec = NEXT(execve)}, path, words, env); }
WRAP(int, execvpe, (const char *path, WORDS words, WORDS env)) {
    return start(&(struct start){.exec = NEXT(execvpe), .searches = true}, path, words, env);
}
WRAP(int, execv, (const char *path, WORDS words)) { return own_execve(path, words, environ); }
WRAP(int, execvp, (const char *path, WORDS words)) { return own_execvpe(path, words, environ); }

#define SPAWN(name, searches) \
    WRAP(int, name, (pid_t *pid, const char *path, const void *actions, const void *attributes, WORDS words, WORDS env)) { \
        return start(&(struct start){NULL, NEXT(name), searches, pid, actions, attributes}, path, words, env); \
    }
SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

/* What srun starts has not been through `start`, so it may be a rebuilt program. Only glibc says what its words are. */
SLOW void restart_if_rebuilt(char **words) {
    char real[PATH_MAX] = {0};
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", real, sizeof real - 1);
    struct entry *e = find(base_name(real), NULL);
    const char *copy = path_for(real, RUN);
    if (copy == real) return;
    if (dlsym(RTLD_DEFAULT, "gnu_get_libc_version")) syscall(SYS_execve, copy, words, environ);
    stop_for(e);
}

/* The loader opens the libraries that a program is linked to by itself. So all that can be done is to stop. */
SLOW int require_submitted(struct dl_phdr_info *loaded, size_t size, void *is_new) {
    char real[PATH_MAX];
    const char *path = loaded->dlpi_name;
    (void)size;
    if (!path || !strchr(path, '/') || !find(base_name(path), NULL) || !resolve(AT_FDCWD, path, true, real)) return 0;
    struct entry *e = entry_of(real);
    if (!e || e->kind >= FOLDER || e->was_loaded) return 0;
    if (is_new && state_of(e, RUN) == EDITED) stop_for(e);
    e->was_loaded = true;
    return 0;
}

SLOW bool may_load_rebuilt(const char *path) {
    if (may_be_listed(path, false))
        EACH(e) if ((e->kind == PROGRAM || e->kind == LARGE_PROGRAM) && state_of(e, LOOK) >= EDITED) return true;
    return false;
}

SLOW void *load_submitted(void *(*load)(const char *, int), const char *path, int flags) {
    dl_iterate_phdr(require_submitted, NULL);
    void *loaded = load(strchr(path, '/') ? path_for(path, RUN) : path, flags);
    dl_iterate_phdr(require_submitted, "new");
    return loaded;
}

/* dlopen searches the folders of whoever called it. So this must end in a jump, which these two machines can do. */
#if defined __x86_64__ || defined __aarch64__
WRAP(void *, dlopen, (const char *path, int flags)) {
    return may_load_rebuilt(path) ? load_submitted(NEXT(dlopen), path, flags) : NEXT(dlopen)(path, flags);
}
#endif
