/* Part of a snapshot by expcompile: every program of a job reads the project's code and configs as they were submitted.
 *
 * This library is in LD_PRELOAD. It passes each call on unchanged, unless the path is one of the snapshot's files and
 * someone other than a job has edited or deleted that file. Then the call gets the copy.
 *
 * It is linked to no version of the C library, and uses only functions that every one has. So it loads in a container
 * that is older than the machine that built it. */

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(sizeof(long) == 8, "only for 64-bit machines");
#define PUBLIC __attribute__((visibility("default")))

/* WRAP defines a function in place of the C library's, and NEXT is the one that it hides. */
struct wrapper {
    const char *name;
    void *own, *next;
};
extern struct wrapper __start_wrappers[] __attribute__((visibility("hidden"))), __stop_wrappers[] __attribute__((visibility("hidden")));
#define WRAP(type, name, parameters) \
    PUBLIC type own_##name parameters __asm__(#name); \
    __attribute__((section("wrappers"), used, aligned(8))) static struct wrapper wrapper_##name = {#name, own_##name, NULL}; \
    type own_##name parameters
#define NEXT(name) ((__typeof__(&own_##name))next_of(&wrapper_##name))

__attribute__((noinline)) static void *next_of(struct wrapper *wrapper) {
    return wrapper->next ? wrapper->next : (wrapper->next = dlsym(RTLD_NEXT, wrapper->name));
}

#include "files.h"
#include "listing.h"
#include "programs.h"

/* ---- Opening ---- */

#define MAKING(dir, path, call) ({ int done = call; done < 0 && has_made_room(dir, path, false) ? call : done; })

static const char *to_open(int dir, const char *path, int flags) {
    bool writes = (flags & O_ACCMODE) != O_RDONLY && (flags & O_TMPFILE) != O_TMPFILE;
    bool may_only_read = (flags & (O_ACCMODE | O_TRUNC | O_APPEND)) == O_RDWR;
    enum use use = flags & O_EXCL || is_touch ? CREATE : may_only_read ? MAY_WRITE : WRITE;
    bool spoils = is_rehearsal && is_on && writes && !(flags & (O_EXCL | O_NOFOLLOW));
    if (spoils && !make_own_link(dir, path, flags & O_TRUNC)) return "";
    return path_at(dir, path, flags & O_PATH ? LOOK : writes ? use : READ, !(flags & O_NOFOLLOW));
}

static const char *to_fopen(const char *path, const char *mode) {
    int flags = *mode == 'w' ? O_WRONLY | O_TRUNC : *mode == 'a' ? O_WRONLY : strchr(mode, '+') ? O_RDWR : O_RDONLY;
    return to_open(AT_FDCWD, path, flags);
}

/* A malloc that is starting up may open files before this library has. dlsym would then call it again. */
#define OPEN(name, dir, parameters, ...) \
    WRAP(int, name, parameters) { \
        va_list rest; \
        va_start(rest, flags); \
        int mode = va_arg(rest, int); \
        va_end(rest); \
        if (!wrapper_##name.next) return syscall(SYS_openat, dir, path, flags, mode); \
        path = to_open(dir, path, flags); \
        if (!(flags & O_CREAT)) return NEXT(name)(__VA_ARGS__ path, flags, mode); \
        return MAKING(dir, path, NEXT(name)(__VA_ARGS__ path, flags, mode)); \
    }
#define OPENS(bits) \
    OPEN(open##bits, AT_FDCWD, (const char *path, int flags, ...), ) \
    OPEN(openat##bits, dir, (int dir, const char *path, int flags, ...), dir, ) \
    WRAP(int, __open##bits##_2, (const char *path, int flags)) { return own_open##bits(path, flags, 0); } \
    WRAP(int, __openat##bits##_2, (int dir, const char *path, int flags)) { return own_openat##bits(dir, path, flags, 0); } \
    WRAP(int, creat##bits, (const char *path, int mode)) { return own_open##bits(path, O_WRONLY | O_CREAT | O_TRUNC, mode); } \
    WRAP(int, truncate##bits, (const char *path, long size)) { return NEXT(truncate##bits)(to_open(AT_FDCWD, path, O_WRONLY), size); } \
    WRAP(void *, fopen##bits, (const char *path, const char *mode)) { \
        void *file = NEXT(fopen##bits)(path = to_fopen(path, mode), mode); \
        return !file && *mode != 'r' && has_made_room(AT_FDCWD, path, false) ? NEXT(fopen##bits)(path, mode) : file; \
    } \
    WRAP(void *, freopen##bits, (const char *path, const char *mode, void *file)) { \
        return NEXT(freopen##bits)(to_fopen(path, mode), mode, file); \
    }
OPENS()
OPENS(64)

#define CLOSE(file, call) \
    struct entry *closed = open_count ? open_as(file) : NULL; \
    int result = call; \
    if (closed) note_if_changed(closed, true); \
    return result;
WRAP(int, close, (int file)) { CLOSE(file, wrapper_close.next ? NEXT(close)(file) : syscall(SYS_close, file)) }
WRAP(int, fclose, (FILE *file)) { CLOSE(fileno(file), NEXT(fclose)(file)) }

/* ---- Looking ---- */

#define FOLLOWS(flags) (!((flags) & AT_SYMLINK_NOFOLLOW))
/* Programs built before glibc 2.33 call the __x forms, which dlsym cannot find in some later ones. */
#define STAT_AS(name, dir, flags, parameters, ...) \
    WRAP(int, name, parameters) { \
        path = path_at(dir, path, STAT, FOLLOWS(flags)); \
        return wrapper_##name.next ? NEXT(name)(__VA_ARGS__) : syscall(SYS_newfstatat, dir, path, facts, flags); \
    }
#define STATS(bits) \
    STAT_AS(stat##bits, AT_FDCWD, 0, (const char *path, void *facts), path, facts) \
    STAT_AS(lstat##bits, AT_FDCWD, AT_SYMLINK_NOFOLLOW, (const char *path, void *facts), path, facts) \
    STAT_AS(fstatat##bits, dir, flags, (int dir, const char *path, void *facts, int flags), dir, path, facts, flags) \
    STAT_AS(__xstat##bits, AT_FDCWD, 0, (int v, const char *path, void *facts), v, path, facts) \
    STAT_AS(__lxstat##bits, AT_FDCWD, AT_SYMLINK_NOFOLLOW, (int v, const char *path, void *facts), v, path, facts) \
    STAT_AS(__fxstatat##bits, dir, flags, (int v, int dir, const char *path, void *facts, int flags), v, dir, path, facts, flags)
STATS()
STATS(64)

/* Some programs ask whether these two exist, and would find them here even where the C library has none. */
WRAP(int, statx, (int dir, const char *path, int flags, unsigned wanted, void *facts)) {
    return NEXT(statx) ? NEXT(statx)(dir, path_at(dir, path, STAT, FOLLOWS(flags)), flags, wanted, facts) : (errno = ENOSYS, -1);
}

#define LOOKS(name) WRAP(int, name, (const char *path, int mode)) { return NEXT(name)(path_for(path, LOOK), mode); }
#define LOOKS_AT(name) \
    WRAP(int, name, (int dir, const char *path, int mode, int flags)) { \
        return NEXT(name)(dir, path_at(dir, path, LOOK, FOLLOWS(flags)), mode, flags); \
    }
LOOKS(access)
LOOKS(eaccess)
LOOKS(euidaccess)
LOOKS(chmod)
LOOKS_AT(faccessat)
LOOKS_AT(fchmodat)

/* shutil.copy2 and `cp -a` ask for these. */
#define ATTRIBUTES(l, follow) \
    WRAP(long, l##listxattr, (const char *path, char *names, size_t size)) { \
        return NEXT(l##listxattr)(path_at(AT_FDCWD, path, LOOK, follow), names, size); \
    } \
    WRAP(long, l##getxattr, (const char *path, const char *name, void *value, size_t size)) { \
        return NEXT(l##getxattr)(path_at(AT_FDCWD, path, LOOK, follow), name, value, size); \
    }
ATTRIBUTES(, true)
ATTRIBUTES(l, false)

/* ---- Working in a folder that is gone ---- */

WRAP(int, mkdir, (const char *path, mode_t mode)) { return MAKING(AT_FDCWD, path, NEXT(mkdir)(path, mode)); }
WRAP(int, mkdirat, (int dir, const char *path, mode_t mode)) { return MAKING(dir, path, NEXT(mkdirat)(dir, path, mode)); }
WRAP(int, chdir, (const char *path)) {
    int result = NEXT(chdir)(path);
    return result && has_made_room(AT_FDCWD, path, true) ? NEXT(chdir)(path) : result;
}

/* ---- Removing, linking and renaming ---- */

WRAP(int, unlink, (const char *path)) { return NEXT(unlink)(path_at(AT_FDCWD, path, REMOVE, false)); }
WRAP(int, remove, (const char *path)) { return NEXT(remove)(path_at(AT_FDCWD, path, REMOVE, false)); }
WRAP(int, unlinkat, (int dir, const char *path, int flags)) { return NEXT(unlinkat)(dir, path_at(dir, path, REMOVE, false), flags); }

WRAP(int, link, (const char *old, const char *new)) { return NEXT(link)(old, path_at(AT_FDCWD, new, CREATE, false)); }
WRAP(int, linkat, (int a, const char *old, int b, const char *new, int flags)) {
    return NEXT(linkat)(a, old, b, path_at(b, new, CREATE, false), flags);
}

/* The job has moved a folder away, or into place. So no file in it has been deleted or added behind its back. */
SLOW void note_moved(int dir, const char *path) {
    char real[PATH_MAX];
    int error = errno;
    struct entry *folder = may_be_listed(path, false) && resolve(dir, path, false, real) ? entry_of(real) : NULL;
    if (folder && folder->kind == FOLDER)
        EACH(e) if (e == folder || below(real, TEXT(e->real))) note_written(TEXT(e->real), e->kind < FOLDER ? TEXT(e->copy) : NULL);
    errno = error;
}

#define RENAME(from_dir, to_dir, flags, call) \
    const char *from = path_at(from_dir, old, REMOVE, false), *to = path_at(to_dir, new, flags & 1 ? CREATE : WRITE, false); \
    int result = MAKING(to_dir, to, call); \
    if (result && errno == EXDEV && !flags && (from != old || to != new)) /* the copy is on another file system */ \
        result = copy_over(from_dir, from, to_dir, to, false) ? -1 : syscall(SYS_unlinkat, from_dir, from, 0); \
    if (!result) note_moved(from_dir, old), note_moved(to_dir, new); \
    return result;
WRAP(int, rename, (const char *old, const char *new)) { RENAME(AT_FDCWD, AT_FDCWD, 0, NEXT(rename)(from, to)) }
WRAP(int, renameat, (int a, const char *old, int b, const char *new)) { RENAME(a, b, 0, NEXT(renameat)(a, from, b, to)) }
WRAP(int, renameat2, (int a, const char *old, int b, const char *new, unsigned flags)) { /* 1 is RENAME_NOREPLACE */
    if (!NEXT(renameat2)) return errno = ENOSYS, -1;
    RENAME(a, b, flags, NEXT(renameat2)(a, from, b, to, flags))
}

/* ---- Starting and ending ---- */

/* AddressSanitizer would refuse to run after another library. */
PUBLIC const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

__attribute__((constructor)) static void begin(int count, char **words) {
    (void)count;
    struct stat facts;
    Dl_info own;
    int error = errno;
    for (struct wrapper *wrapper = __start_wrappers; wrapper < __stop_wrappers; wrapper++) next_of(wrapper);
    dlerror();
    library = dladdr(&library, &own) ? own.dli_fname : "";
    int file = open_at(AT_FDCWD, JOIN(library, ".index"), O_RDONLY, 0);
    if (file >= 0 && !syscall(SYS_newfstatat, file, "", &facts, AT_EMPTY_PATH)) {
        snapshot = (void *)syscall(SYS_mmap, NULL, facts.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0L);
        is_on = snapshot != MAP_FAILED;
    }
    if (file >= 0) shut(file);
    const char *name = program_invocation_short_name ? program_invocation_short_name : "";
    is_python = !strncmp(name, "python", 6);
    is_git = !strcmp(name, "git"); /* it must see the work tree that its commits describe */
    is_make = is_among(name, " make gmake ninja ");
    is_touch = !strcmp(name, "touch");
    is_rehearsal = *value_in(environ, "EXPCOMPILE_REHEARSAL=");
    is_shell = is_among(name, " sh bash dash zsh ksh R ");
    static char own_mounts[PATH_MAX]; /* since a program may write over its environment */
    mounts = strncpy(own_mounts, value_in(environ, "EXPCOMPILE_MOUNTS="), sizeof own_mounts - 1);
    if (!strcmp(name, "sbatch")) { /* its job is another one, and may outlast this snapshot */
        drop_from("LD_PRELOAD=", "/expcompile_preload.so"), drop_from("PYTHONPATH=", "/.expcompile");
        is_on = false;
    }
    keeps_python_hook = strstr(value_in(environ, "PYTHONPATH="), "/.expcompile");
    if (is_on) restart_if_rebuilt(words);
    if (is_on) dl_iterate_phdr(require_submitted, "new");
    errno = error;
}

__attribute__((destructor)) static void end(void) {
    if (!is_on || !(open_count || is_make)) return;
    EACH(e) {
        if (e->may_be_written) note_if_changed(e, false);
        /* Or the next `make` in the project would take what this one has built for up to date. */
        if (e->seen_by_make) syscall(SYS_utimensat, AT_FDCWD, TEXT(e->real), NULL, 0);
    }
}

/* The job's own shell was running before it knew its snapshot, and runs `env.setup`. It loads this library with
 * `enable -f`. Its table of the C library's functions is then filled in again, as LD_PRELOAD would have done. */
static bool take_over_calls(void) {
    const struct link_map *shell = ((void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen"))(NULL, RTLD_LAZY);
    uintptr_t tags[DT_NUM] = {0}, base = shell->l_addr, page = getpagesize();
    for (const ElfW(Dyn) *tag = shell->l_ld; tag->d_tag; tag++)
        if (tag->d_tag < DT_NUM) tags[tag->d_tag] = tag->d_un.d_val;
#define AT(tag) (tags[tag] < base ? tags[tag] + base : tags[tag]) /* glibc has added the base already, and musl has not */
    int count = 0, tables[2][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    for (int n = 0; n < 2; n++)
        for (size_t at = 0; at < tags[tables[n][1]]; at += sizeof(ElfW(Rela))) {
            const ElfW(Rela) *slot = (void *)(AT(tables[n][0]) + at);
            const ElfW(Sym) *symbol = (ElfW(Sym) *)AT(DT_SYMTAB) + ELF64_R_SYM(slot->r_info);
            for (struct wrapper *wrapper = __start_wrappers; symbol->st_name && wrapper < __stop_wrappers; wrapper++) {
                if (strcmp(wrapper->name, (char *)AT(DT_STRTAB) + symbol->st_name)) continue;
                if (mprotect((void *)((base + slot->r_offset) & -page), page, PROT_READ | PROT_WRITE)) return false;
                *(void **)(base + slot->r_offset) = wrapper->own, count++;
            }
        }
    return count;
}

/* `expcompile_preload on`, `off`, or `python`, after which each PYTHONPATH keeps the snapshot's folder. */
struct words {
    struct words *next;
    const char **word;
};
static int builtin(struct words *words) {
    const char *word = words ? *words->word : "";
    is_shell = has_read_script = true;
    keeps_python_hook = !strcmp(word, "python");
    is_on = snapshot && snapshot != MAP_FAILED && strcmp(word, "off") && take_over_calls();
    return !is_on && strcmp(word, "off");
}
PUBLIC struct {
    const char *name;
    int (*function)(struct words *);
    int is_enabled;
    const char **help, *usage, *handle;
} expcompile_preload_struct = {"expcompile_preload", builtin, 1, (const char *[]){NULL}, "expcompile_preload on|off|python", NULL};
