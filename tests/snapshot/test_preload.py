"""Programs other than Python read the snapshot too, through the preloaded library."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from container_image import image  # noqa: F401
from project import sh

import expcompile
from expcompile.snapshot import preload, store

GATE = "until [ -e go ]; do sleep 0.05; done"
PRINTS = '#include <stdio.h>\nint main(void) {{ puts("{}"); }}\n'
WORD = 'const char *word(void) {{ return "{}"; }}\n'


@pytest.fixture(autouse=True)
def compiler(need):
    need(program="gcc")


def held(launch, *setup):
    launch = {"num_gpus": 0, "local": {"constrain_total": False}, **launch}
    return expcompile.load({"launch": launch, "env": {"setup": [GATE, *setup]}}).submit("local")


class Task:
    """Takes a snapshot now. Each call then runs shell code as a task would."""

    def __init__(self, project):
        folder = str(project.path)
        snapshot = store.surveyed(
            store.Sources([folder], [folder], [], [], [f"{folder}/outputs"]), "outputs/.snapshots"
        )
        self.copy = os.path.abspath(snapshot.copy)
        store.take(snapshot._replace(copy=self.copy))

    def __call__(self, code, status=0):
        start = f'source "{self.copy}/.expcompile/task.sh"; read_as_submitted "{self.copy}"\n'
        done = subprocess.run(["bash", "-ec", start + code], capture_output=True, text=True, timeout=60)
        assert done.returncode == status, (code, done.stderr)
        self.stderr = done.stderr
        return " ".join(done.stdout.split())


def gcc(code, *options):
    subprocess.run(["gcc", "-xc", "-", "-xnone", *options], input=code, text=True, check=True)


def test_the_library_builds_without_a_warning_and_needs_no_version_of_glibc(tmp_path):
    sh("gcc", "-Wall", "-Wextra", "-Werror", *preload.OPTIONS, "-o", tmp_path / "library.so")
    needed = sh("nm", "--dynamic", "--undefined-only", tmp_path / "library.so").stdout
    assert "dlsym" in needed
    assert all(line.split()[1].startswith("dl") for line in needed.splitlines() if "@" in line)  # before glibc 2.34


READERS = {
    "cat a.json": "old",
    "cat $PWD/steps/../a.json link.json": "old old",
    'read -r line <a.json; echo "$line"': "old",
    "cp a.json /dev/stdout | cat; sed -n p a.json; awk 1 a.json; sort a.json": "old old old old",
    "perl -ne print a.json; perl -e 'open F, \"+<a.json\"; print <F>'": "old old",
    "tar c a.json | tar xO; stat -c %s a.json; grep -rh ld --include=a.json --exclude-dir=outputs": "old 4 old",
    "source steps/a.sh; bash steps/a.sh; steps/a.sh; (cd steps; ./a.sh); PATH=steps:$PATH env a.sh": "a a a a a",
    "ls steps/*.sh | xargs -n1 bash": "a b",
    'for step in steps/*; do [[ -x $step ]] && "$step"; done': "a b",
    "find steps -name '*.sh' | sort; echo gone/*.sh; bash gone/d.sh": "steps/a.sh steps/b.sh gone/d.sh d",
    "echo */d.sh; find . -name d.sh -not -path '*/outputs/*'": "gone/d.sh ./gone/d.sh",
    "./where.sh": "./where.sh old",
    "make -s": "a",
    "env -i /bin/cat a.json; LD_PRELOAD= cat a.json; LD_PRELOAD=libm.so.6 sh -c 'cat a.json'": "old old old",
    "LD_PRELOAD=libm.so.6 grep -c -m1 /libm.so /proc/self/maps": "1",
    "python -I -c 'import sys; sys.path.append(\".\"); import lib'; python -SE lib.py": "old old",
    "cat data.csv data/a.json; [[ -e old_run ]] || echo gone": "new new gone",
    "git hash-object a.json | cut -c-7": "3e75765",  # that of the edited file
}


def test_every_program_reads_what_was_submitted(project):
    def write(word):
        project.write("a.json", f"{word}\n".encode())
        project.write("data.csv", f"{word}\n".encode())
        project.write("data/a.json", f"{word}\n".encode())
        project.write("lib.py", f"print('{word}')")
        project.write("where.sh", f"#!/bin/sh\necho $0 {word}", executable=True)
        project.write("Makefile", b"all:\n\tsteps/a.sh\n" if word == "old" else b"all:\n\techo new\n")

    write("old")
    Path("link.json").symlink_to("a.json")
    project.write("old_run/args.yaml", "")
    for name in ("steps/a", "steps/b", "gone/d"):
        project.write(f"{name}.sh", f"#!/bin/sh\necho {name[-1]}", executable=True)
    task = Task(project)
    write("new")
    project.write("steps/a.sh", "#!/bin/false", executable=True)
    project.write("steps/c.sh", "echo new", executable=True)
    sh("rm", "-r", "steps/b.sh", "gone", "old_run")
    while os.path.getctime("steps/c.sh") >= project.write("tick", "").stat().st_mtime:
        pass
    assert {code: task(code) for code in READERS} == READERS


WRITERS = [
    "echo job >f.json",
    "echo job >>f.json",
    "sed -i s/old/job/ f.json",
    "perl -pi -e s/old/job/ f.json",
    'perl -e \'open F, "+<f.json"; print F "job"\'',
    "echo job >new; mv new f.json",
    "echo job >new; cp new f.json",
    "rm f.json; [[ ! -e f.json ]]; echo job | tee f.json",
    "mv f.json kept; [[ ! -e f.json ]]; cat kept kept >f.json",
    "truncate -s 2 f.json",
    "echo job 1<>f.json",
    "python -Sc \"import os; f = open('f.json', 'r+'); f.write('job'); f.flush(); os._exit(0)\"",
]


@pytest.mark.each_python
def test_a_job_reads_what_it_has_written_and_no_edit_is_lost(project):
    cases = [
        (code.replace("f.json", name := f"{n}{kind}.json") + f"; cat {name}", name, kind)
        for n, code in enumerate(WRITERS)
        for kind in ("same", "edited")
    ]
    in_place = {}
    for code, name, _ in cases:
        project.write(name, b"old\n")
        in_place[name] = " ".join(sh("bash", "-ec", code).stdout.split()), Path(name).read_text()
        project.write(name, b"old\n")
    task, waiting = Task(project), Task(project)
    for code, name, kind in cases:
        if kind == "edited":
            project.write(name, b"mine\n")
        assert task(code) == in_place[name][0], code
        assert Path(name).read_text() == ("mine\n" if kind == "edited" else in_place[name][1]), code
        assert waiting(f"cat {name}") == ("old" if kind == "edited" else " ".join(in_place[name][1].split())), code


def test_a_rehearsal_writes_to_files_of_its_own(project, monkeypatch):
    cases = {code.replace("f.json", f"{n}.csv") + f"; cat {n}.csv": f"{n}.csv" for n, code in enumerate(WRITERS)}
    cases["echo job | tee -a log.csv; sort -o log.csv log.csv; cat log.csv"] = "log.csv"
    in_place = []
    for code, name in cases.items():
        project.write(name, b"old\n")
        in_place += sh("bash", "-ec", code).stdout.split()
        project.write(name, b"old\n")
    sh("rm", "new", "kept")
    task = Task(project)
    monkeypatch.setenv("EXPCOMPILE_REHEARSAL", "output")
    assert task(f"cd {task.copy}$PWD; " + "; echo; ".join(cases)).split() == in_place
    assert {Path(name).read_text() for name in cases.values()} == {"old\n"}


def test_what_the_job_removes_or_adds_stays_so(project):
    for name in ("one/a.sh", "two/a.sh", "three/a.sh", "in.json"):
        project.write(name, "old")
    task = Task(project)
    assert (
        task("mv one/ moved; rm -r two; rm three/a.sh; : >three/b.sh; touch in.json; perl -e 'open F, \"+<in.json\"'")
        == ""
    )
    assert task("echo */*.sh; [[ ! -e one && ! -e two/a.sh && ! -e three/a.sh ]]") == "moved/a.sh three/b.sh"
    project.write("in.json", "new")
    assert task("cat in.json") == "old"


def test_folders_that_a_checkout_took_away_are_there_for_the_job(project):
    makers = {
        "a": "cd a; : >x",
        "b": ": >b/x",
        "c": "mkdir c/x",
        "d": "touch y; mv y d/x",
        "e": "sed -n 'w e/x' e/m.py",
    }
    for name in ("pkg/m.py", "pkg/res/t.json", "configs/sub/a.yaml", "grid/a.yaml", *(f"{n}/m.py" for n in makers)):
        project.write(name, "old")
    sh("bash", "-c", "git init -q && git add grid")
    project.write("pkg/weights.pt", "")
    project.write("data.csv", "data")
    project.write("old_run/configs/a.yaml", "")
    task = Task(project)
    sh("rm", "-r", "pkg", "configs", "grid", "old_run", *makers)
    assert (
        task("echo configs/*/* grid/*; [[ -f configs/sub/a.yaml && ! -e old_run ]]") == "configs/sub/a.yaml grid/a.yaml"
    )
    task("cp -r pkg one; python -Sc \"import shutil; shutil.copytree('pkg', 'two')\"")
    assert task("cat {one,two}/{m.py,res/t.json}; ls one two") == "oldoldoldoldone: m.py res two: m.py res"
    task("; ".join(f"({code})" for code in makers.values()) + "; ! mkdir old_run/x")
    assert sorted(map(str, Path().glob("*/x"))) == [f"{name}/x" for name in makers]
    assert not os.path.exists("pkg")
    assert task("cat pkg/../data.csv pkg/../configs/sub/a.yaml") == "dataold"


def test_a_link_to_a_config_leads_where_it_did_unless_the_job_changes_it(project):
    project.write("a.yaml", "old")
    project.write("b.yaml", "new")
    for name in ("moved", "saved", "deleted", "own"):
        Path(f"{name}.yaml").symlink_to("a.yaml")
    task = Task(project)
    sh("bash", "-ec", "ln -sf b.yaml moved.yaml; sed -i s/old/new/ saved.yaml; rm deleted.yaml")
    assert task("ln -sf b.yaml own.yaml; cat {moved,saved,deleted,own}.yaml") == "oldoldoldnew"


def test_an_edit_stays_an_edit_when_a_later_job_writes_it_back(project):
    project.write("config.json", "first")
    first = Task(project)
    project.write("config.json", "second")
    second, third = Task(project), Task(project)
    second("echo more >>config.json")
    Task(project)
    second("echo again >>config.json")
    assert (first("cat config.json"), third("cat config.json")) == ("first", "secondmore again")


def test_a_config_that_a_job_has_written_back_is_copied_again(project):
    for name in ("config.json", "made.json"):
        project.write(name, "first")
    Task(project)("read -r _ <config.json || :; echo job >config.json; echo job >made.json")
    task = Task(project)
    for name in ("config.json", "made.json"):
        project.write(name, "edited")
    assert task("cat config.json; echo; cat made.json") == "job edited"


def test_what_a_task_moves_or_links_into_place_is_listed_by_the_next(project):
    project.write("configs/a.yaml", "")
    task = Task(project)
    task("mkdir new; : >new/b.yaml; mv configs old; mv new configs; : >draft; ln draft c.yaml")
    while os.path.getctime("c.yaml") >= project.write("tick", "").stat().st_mtime:
        pass
    assert task("echo configs/* c*.yaml") == "configs/b.yaml c.yaml"


def test_a_write_to_a_file_that_is_still_open_or_never_closed_is_the_jobs_own(project):
    project.write("a.json", "old")
    project.write("b.json", "old")
    gcc('#include <stdio.h>\nint main() { fputs("job", fopen("b.json", "r+")); }', "-o", "unclosed")
    still_open = """perl -e 'open F, "+<a.json"; syswrite F, "job"; system "cat a.json"; kill 9, $$' || :"""
    assert Task(project)(f"{still_open}; cat a.json; ./unclosed; cat b.json") == "jobjobjob"


def test_a_job_may_touch_a_large_program(project):
    os.truncate(shutil.copy("/bin/echo", "large"), 5 << 20)
    assert Task(project)("touch -d tomorrow large; ./large ran") == "ran"


def test_a_large_file_is_known_by_its_time_but_an_edit_is_seen(project):
    project.write("a.json", b"old" * 30000)
    task = Task(project)
    project.write("a.json", b"new" * 30000)
    assert task("head -c3 a.json") == "old"


@pytest.mark.parametrize("mine", [("", ""), ("libm.so.6:", ":/x/.expcompile2")])
def test_sbatch_does_not_hand_the_snapshot_to_another_job(project, mine):
    task = Task(project)
    given = f"LD_PRELOAD={mine[0]} PYTHONPATH={task.copy}/.expcompile{mine[1]}"
    shown = task(f"{given} exec -a sbatch env | grep -E '^(LD_PRELOAD|PYTHONPATH)=' | sort")
    assert shown == f"LD_PRELOAD={mine[0][:-1]} PYTHONPATH={mine[1][1:]}"


def test_a_cached_library_that_is_cut_short_is_built_again(project, monkeypatch):
    built = f"{Task(project).copy}/.expcompile/{preload.LIBRARY}"  # compiling again would take a second
    compiler = project.write("cc", f'#!/bin/bash\ncp "{built}" "${{@: -1}}"', executable=True)
    monkeypatch.setattr(preload, "_COMPILERS", (str(compiler),))
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / ".cache"))
    project.write("a.json", "old")
    Task(project)
    (cached,) = Path(".cache/expcompile/preload").iterdir()
    os.truncate(cached, 9000)
    rebuilt = Task(project)
    monkeypatch.setattr(preload, "_COMPILERS", ())
    from_cache = Task(project)
    project.write("a.json", "new")
    assert rebuilt("cat a.json") == from_cache("cat a.json") == "old"


def test_a_later_snapshot_follows_a_job_that_goes_on_writing(project):
    project.write("made.sh", "echo old")
    first = Task(project)
    first("echo echo one >made.sh")
    second = Task(project)
    first("echo echo two >made.sh")
    assert second("bash made.sh") == "two"


STATIC = """
#include <stdio.h>
#include <string.h>
int main(int count, char **words) {
    if (!strcmp(words[1], "-i")) return fputs("job", fopen(words[3], "w")) < 0;
    putchar(getc(fopen(strchr(words[1], '=') + 1, "r")));
}
"""


def test_a_static_program_gets_the_copy_of_a_file_that_its_arguments_name(project):
    gcc(STATIC, "-static", "-o", "tool")
    project.write("a.json", "old")
    project.write("b.json", "old")
    task = Task(project)
    project.write("a.json", "new")
    assert task("./tool --in=a.json; PATH=.:$PATH env tool --in=a.json; ./tool -i x b.json; cat b.json") == "oojob"


def test_an_edit_does_not_reach_a_script_halfway(project):
    project.write("run.sh", b'eval "$1"\necho old\n')
    task = Task(project)
    edit = "(tell_library off; printf 'eval \"$1\"\\necho new\\n' 1<>run.sh)"
    fifos = "mkfifo ask done; bash run.sh 'echo >ask; cat done' &"
    assert task(f"{fifos} cat ask; {edit}; : >done; wait") == "old"


def test_a_rebuild_does_not_reach_the_job(project):
    def build(word):
        gcc(PRINTS.format(word), "-o", "small")
        gcc(WORD.format(word), "-shared", "-fPIC", "-o", "lib/libword.so.1")
        shutil.copy("small", "draft")
        os.truncate("draft", 5 << 20)
        shutil.copy("draft", "bin/overwritten")
        os.replace("draft", "bin/large")

    for folder in ("bin", "lib"):
        os.mkdir(folder)
    build("old")
    os.symlink("libword.so.1", "lib/libword.so")
    gcc(
        "char *word(); char *call() { return word(); }",
        "-shared",
        "-Llib",
        "-lword",
        "-Wl,-rpath,$ORIGIN/lib",
        "-o",
        "a.so",
    )
    main = "char *word(); int puts(const char *); int main() { puts(word()); }"
    gcc(main, "-Llib", "-lword", "-Wl,-rpath,$ORIGIN/lib", "-o", "linked")
    opens = '#include <dlfcn.h>\nint main() { return !dlopen("libword.so", RTLD_NOW); }'
    gcc(opens, "-Wl,-rpath,$ORIGIN/lib", "-ldl", "-o", "opens")
    task = Task(project)
    assert task("./linked; ./opens") == "old"  # dlopen still searches its caller's folders
    build("new")
    assert task("./small; bin/large; PATH=bin:$PATH env large") == "old old old"
    unseen = 'import ctypes; ctypes.CDLL("libc.so.6").execl(b"./small", b"small", None)'  # as slurmstepd starts it
    assert task(f"python -Sc '{unseen}'") == "old"
    call = 'from ctypes import *; word = CDLL("lib/libword.so").word; word.restype = c_char_p; print(word())'
    assert task(f"python -Sc '{call}'") == "b'old'"
    loads = "python -Sc 'import ctypes; ctypes.CDLL(\"./a.so\")'"
    for program, rebuilt in {"bin/overwritten": "overwritten", "./linked": "word.so.1", loads: "word.so.1"}.items():
        assert task(program, status=3) == ""
        assert f"{rebuilt} has been built again" in task.stderr


@pytest.mark.parametrize(("was_built", "is_in_copy"), [(False, False), (True, False), (True, True)])
def test_a_job_builds_the_submitted_source_whatever_was_built_meanwhile(project, was_built, is_in_copy):
    project.write("Makefile", b"main: main.o\n")
    project.write("main.c", PRINTS.format("old"))
    if was_built:
        sh("make")
    task = Task(project)
    project.write("main.c", PRINTS.format("new"))
    sh("make", "-B")
    while os.path.getmtime("main") >= project.write("tick", "").stat().st_mtime:
        pass
    assert task(f"cd {task.copy * is_in_copy}$PWD; make -s; ./main") == "old"
    assert sh("bash", "-c", "make -s; ./main").stdout == "new\n"


BUSY = r"""
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
static void reads(int unused) {
    char first = 0;
    int before = errno, file = (errno = 99, open("a.json", O_RDONLY));
    if (errno != 99 || read(file, &first, 1) != 1 || first != 'o' || close(file)) _exit(1);
    errno = before;
}
static void *work(void *unused) {
    for (int n = 0; n < 300; n++) reads(0);
    int status, child = vfork();
    if (!child) execve("/bin/grep", (char *[]){"grep", "-q", "old", "a.json", NULL}, NULL), _exit(2);
    if (waitpid(child, &status, 0) < 0 || status) _exit(3);
    return NULL;
}
int main(void) {
    pthread_t threads[4];
    signal(SIGALRM, reads);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, work, NULL);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
    _exit(0);
}
"""


SMALL_STACK = r"""
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
static void *work(void *unused) {
    volatile char used[2048] = {0};
    for (DIR *dir = opendir("."); readdir(dir);) {}
    return open("a.json", O_RDWR) < 0 || creat("b.json", 0600) < 0 || rename("b.json", "c.json") || used[0] ? "" : NULL;
}
int main(void) {
    pthread_t thread;
    pthread_attr_t small;
    void *failed;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 16384);
    return pthread_create(&thread, &small, work, NULL) || pthread_join(thread, &failed) || failed;
}
"""


def test_it_fits_the_smallest_stack_of_a_thread(project):
    project.write("a.json", "old")
    gcc(SMALL_STACK, "-pthread", "-o", "small")
    task = Task(project)
    project.write("a.json", "new")
    task("./small")


def test_it_bears_threads_signals_vfork_and_the_address_sanitizer(project):
    project.write("a.json", "old")
    gcc(BUSY, "-pthread", "-fsanitize=address", "-o", "busy")
    task = Task(project)
    project.write("a.json", "new")
    task("./busy")


@pytest.mark.parametrize("output", ["outputs", "my outputs"])
def test_a_whole_job_and_its_log(project, output):
    project.write("env.sh", "export WORD=old")
    project.write("run.sh", 'echo "$WORD" "$(cat a.json 2>&1)" "$(<list.txt)"; echo job >b.json; cat b.json')
    project.write("a.json", "old")
    project.write("b.json", "old")
    project.write("list.txt", "old")
    job = held({"command": ["bash", "run.sh"], "output_dir": output}, "source env.sh")
    for name in ("env.sh", "run.sh", "a.json", "b.json", "list.txt"):
        project.write(name, "mine")
    project.write("go", "")
    job.result()
    assert job.stdout() == "old old old\njob\n"
    assert "a.json has changed; this run has read it as it was submitted" in job.stderr()
    assert (Path("b.json").read_text(), Path(job.stderr().rpartition(" is in ")[2].strip()).read_text()) == (
        "mine",
        "job\n",
    )


STARTS = "import subprocess; print(open('a.json').read(), flush=True); subprocess.run(['bash', 'run.sh'])"


@pytest.mark.each_python
@pytest.mark.parametrize(
    ("launch", "edited", "said", "cause"),
    [
        ({"command": ["bash", "run.sh"]}, ["other.py", "x.yaml"], "old", None),
        ({"command": ["bash", "run.sh"]}, ["a.json"], "", "a.json"),
        ({"command": ["python", "-I", "other.py"]}, ["other.py"], "", "other.py"),
        ({"script": "other.py"}, ["other.py", "a.json", "run.sh"], "old", None),
        ({"script": "starts.py"}, ["a.json"], "old", "a.json"),
    ],
)
def test_without_a_compiler_no_edit_runs(project, monkeypatch, launch, edited, said, cause):
    monkeypatch.setattr(preload, "_COMPILERS", ())
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / ".cache"))
    project.write("run.sh", "cat a.json")
    project.write("a.json", "old")
    project.write("other.py", "print(open('a.json').read())")
    project.write("starts.py", STARTS)
    project.write("x.yaml", f"launch: {launch | {'num_gpus': 0, 'snapshot': True}}")
    script = project.quick("script", "x.yaml").stdout
    for name in edited:
        os.utime(project.write(name, "new"), (1, 1))
    done = sh("bash", "-c", script, check=False)
    assert (done.returncode, done.stdout.strip()) == (3 * bool(cause), said)
    assert not cause or f"{cause} has changed since the job was submitted" in done.stderr
    assert not cause or "no working C compiler" in done.stderr


def test_a_function_starts_the_submitted_script(project):
    project.write("env.sh", "export WORD=old")
    project.write("run.sh", 'echo "$WORD" old')
    settings = {"launch": {"num_gpus": 0}, "env": {"setup": [GATE, "source env.sh"]}}
    job = expcompile.load(settings).executor("local").submit(subprocess.getoutput, "bash run.sh")
    for name in ("env.sh", "run.sh"):
        project.write(name, "echo new")
    project.write("go", "")
    assert job.result() == "old old"


@pytest.mark.cluster
def test_in_a_container_on_two_nodes(project, image):  # noqa: F811
    project.write("a.json", b"old\n")
    project.write("run.sh", 'echo "$FROM_IMAGE $SLURM_NODEID $(cat a.json)"')
    launch = {"command": ["bash", "-c", "cd /opt; source run.sh"], "launcher": "srun", "num_gpus": 0, "num_nodes": 2}
    env = {"container": {"image": str(image), "args": ["--cleanenv"], "mounts": [".:/opt"]}}
    job = expcompile.load({"launch": launch, "env": env, "slurm": {"hold": True}}).submit()
    for name in ("a.json", "run.sh"):
        project.write(name, "echo new")
    sh("scontrol", "release", job.job_id)
    job.result()
    assert sorted(job.stdout().splitlines()) == ["yes 0 old", "yes 1 old"]
    assert "ld.so" not in job.stderr()
