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

static size_t length_of(char *const *words) {
    size_t count = 0;
    while (words && words[count]) count++;
    return count;
}

/* A program of the project that PATH leads to. The C library searches without asking this one. */
SLOW const char *found_on_path(const char *name) {
    char path[PATH_MAX];
    if (!find(name, NULL)) return name;
    for (const char *list = value_in(environ, "PATH="); *list; list += *list == ':') {
        size_t length = strcspn(list, ":");
        if (length + strlen(name) + 3 > PATH_MAX) break;
        memcpy(path, length ? list : ".", length ? length : 1);
        strcpy(stpcpy(path + (length ? length : 1), "/"), name);
        const char *other = path_for(path, RUN);
        if (!syscall(SYS_faccessat, AT_FDCWD, other, X_OK)) return other == path ? name : other;
        list += length;
    }
    return name;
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
    note_finished_writes();
    const char *preloads = value_in(env, "LD_PRELOAD="), *imports = value_in(env, "PYTHONPATH=");
    const char *root = TEXT(snapshot->root);
    bool has_lost_hook = keeps_python_hook && *imports && !strstr(imports, "/.expcompile");
    char hook[strlen(root) + 16], preload_line[strlen(preloads) + strlen(library) + 16];
    char python_line[has_lost_hook ? strlen(imports) + sizeof hook + 16 : 1], *new_env[length_of(env) + 3], **end = new_env;
    for (; env && *env; env++)
        if (strncmp(*env, "LD_PRELOAD=", 11) && !(has_lost_hook && !strncmp(*env, "PYTHONPATH=", 11))) *end++ = *env;
    *end++ = with_own(preload_line, "LD_PRELOAD=", preloads, library, false);
    if (has_lost_hook) *end++ = with_own(python_line, "PYTHONPATH=", imports, JOIN(hook, root, "/.expcompile"), true);
    *end = NULL;
    return call(how, how->searches && !strchr(path, '/') ? found_on_path(path) : path_for(path, RUN), words, new_env);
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

/* The loader opens the libraries that a program is linked to by itself. So all that can be done is to stop. */
SLOW int require_submitted(struct dl_phdr_info *loaded, size_t size, void *unused) {
    char real[PATH_MAX];
    const char *path = loaded->dlpi_name;
    (void)size, (void)unused;
    if (!path || !strchr(path, '/') || !find(base_name(path), NULL) || !resolve(AT_FDCWD, path, true, real)) return 0;
    struct entry *e = entry_of(real);
    if (e && e->kind < FOLDER && state_of(e, RUN) == EDITED) stop_for(e);
    return 0;
}

/* dlopen searches the folders of whoever called it. So this must end in a jump, which these two machines can do. */
#if defined __x86_64__ || defined __aarch64__
SLOW const char *library_for(const char *path) { return path && strchr(path, '/') ? path_for(path, RUN) : path; }
WRAP(void *, dlopen, (const char *path, int flags)) { return NEXT(dlopen)(library_for(path), flags); }
#endif
