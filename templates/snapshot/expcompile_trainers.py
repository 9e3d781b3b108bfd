"""Part of a snapshot by expcompile: watches PyTorch's checkpoints, and Lightning's and Transformers' trainers."""

import contextlib
import functools
import itertools
import json
import os
import re
import time

import expcompile_checkpoints as checkpoints
import expcompile_task as task
import expcompile_warning as warning

_STEP = re.compile(r"(global_|last_|start_)?(step|epoch|iter|iteration|it|update)s?(_num)?")
_MODEL = re.compile(r".*(model|state_dict|weight|param|optim|loss|net).*|w|opt")
_unasked_optimizers = []  # the `param_groups` of each, with its checkpoint and that one's owner
_joined = set()  # how many ranks each training has had

_TRAINER_RANKS = (
    "Without a GPU it joins its ranks only when told to. To train on CPUs, write in the file:",
    "  env:",
    "    vars:",
    "      ACCELERATE_USE_CPU: true",
)
_LIGHTNING_RESUMES = (
    "Call `fit` with `ckpt_path='last'`, and give ModelCheckpoint `save_last=True` and a `dirpath` that stays the",
    "same, such as ${EXPCOMPILE_UNIT_DIR}/checkpoints. It must save at least once within a time limit.",
)
_TRAINER_RESUMES = (
    "Set `enable_jit_checkpoint: true`, keep `output_dir` the same at each start, and call",
    "`trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))`.",
)


def _around(owner, name):
    """Runs a generator around a function: it gets the arguments, and from its `yield` the result.

    Whatever goes wrong in the generator is dropped, and a version that lacks the function is left alone.
    """

    def install(watch):
        original = getattr(owner, name, None)

        @functools.wraps(original)
        def watched(*args, **options):
            steps = None
            with contextlib.suppress(Exception):
                steps = watch(*args, **options)
                next(steps)
            try:
                result = original(*args, **options)
                with contextlib.suppress(Exception):
                    steps.send(result)
                return result
            finally:
                with contextlib.suppress(Exception):
                    steps.close()

        if original:
            setattr(owner, name, watched)

    return install


def _parts(saved, depth=2):
    """The mappings that a saved object is made of. Those with many entries hold tensors or data."""
    if isinstance(saved, dict):
        yield saved
    if depth and isinstance(saved, (dict, list, tuple)) and len(saved) < 50:
        for part in saved.values() if isinstance(saved, dict) else saved:
            yield from _parts(part, depth - 1)


def _holds(saved):
    """Nothing for data, which tasks may well share."""
    parts = list(_parts(saved))
    keys = [key for part in parts for key in itertools.islice(part, 50) if isinstance(key, str)]
    has_weights = any(hasattr(part, "_metadata") for part in parts) or any(key.endswith(".weight") for key in keys)
    # Without weights, `steps` or `epochs` is more likely a setting that the data were made with.
    has_step = any(_STEP.fullmatch(key) and (has_weights or not key.endswith("s")) for key in keys)
    if "param_groups" in keys or (has_step and any(map(_MODEL.fullmatch, keys))):
        return checkpoints.PROGRESS
    return checkpoints.WEIGHTS if has_weights or hasattr(type(saved), "load_state_dict") else None


def _path(file):
    name = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    return name if isinstance(name, (str, os.PathLike)) else None


def _saving(saved, file):
    if _path(file) and _holds(saved):
        checkpoints.saving(_path(file), _holds(saved))
    elif _path(file):
        checkpoints.opening(_path(file), "w")


def _loaded(saved, file):
    if _path(file) and _holds(saved):
        unasked = checkpoints.loading(_path(file), _holds(saved))
        groups = [part["param_groups"] for part in _parts(saved) if unasked and "param_groups" in part]
        _unasked_optimizers.extend((group, *unasked) for group in groups)
    elif _path(file):
        checkpoints.opening(_path(file), "r")


def watch_torch(module):
    @_around(module, "save")
    def _(obj, f, *_, **__):
        yield _saving(obj, f)

    @_around(module, "load")
    def _(f, *_, **__):
        _loaded((yield), f)


def watch_safetensors(module):
    @_around(module, "save_file")
    def _(tensors, filename, *_, **__):
        yield _saving(tensors, filename)

    @_around(module, "load_file")
    def _(filename, *_, **__):
        _loaded((yield), filename)


def watch_optimizer(module):
    @_around(module.Optimizer, "load_state_dict")
    def _(self, state_dict):
        """Weights may be loaded to evaluate or to teach. An optimizer's state is loaded to go on."""
        for groups, checkpoint, owner in () if checkpoints.trainers else _unasked_optimizers:
            if groups is state_dict["param_groups"]:
                checkpoint.refuse("go on from", owner)
        yield


def _lightning_ranks(prefix):
    return (
        "Its `num_nodes` must be ${launch.num_nodes}, and its `devices` ${launch.procs_per_node}.",
        "Pass those through your config. If the program passes neither, write in the file:",
        "  env:",
        "    vars:",
        f"      {prefix}_NUM_NODES: ${{launch.num_nodes}}",
        f"      {prefix}_DEVICES: ${{launch.procs_per_node}}",
    )


def _check_ranks(trainer, joined, advice):
    """Once all ranks have trained together, one may train something small by itself."""
    launched = int(os.environ.get("WORLD_SIZE", 1))
    _joined.add(joined)
    if "RANK" in os.environ and max(_joined) < launched:
        message = f"{trainer} would not run one training: it joins {joined} of the job's {launched} ranks"
        task.stop("separate-trainings", message, *advice)


def _note(**facts):
    task.write(f"{task.folder()}/ranks/{task.rank()}.trainings", json.dumps([task.restarts(), facts]) + "\n", "a")


def _notes(restarts):
    lines = task.read(f"{task.folder()}/ranks/{task.rank()}.trainings").splitlines()
    return [facts for start, facts in map(json.loads, lines) if start == restarts]


def _begin(trainer, step, folders, advice):
    """A job that has used up its time limit on one training must not begin that where it began before."""
    if not warning.IS_ON:
        return
    before, set_up = _notes(task.restarts() - 1), time.time() - int(task.status(task.folder())["start"])
    was_time_up = task.read(task.folder() + "/ranks/time_up").strip() == str(task.restarts() - 1)
    if was_time_up and before and not _notes(task.restarts()):
        first, *later = before
        # If that one has ended, this may be the next, as with folds. Then it has another folder.
        is_same = not later or (later == [{"ended": True}] and folders and first["folders"] == folders)
        has_more_time = first["set_up"] > 2 * set_up + 60  # the last start went on preparing data
        if is_same and step == first["step"] and not has_more_time and (step or not checkpoints.has_loaded_its_own):
            message = f"after the time limit, {trainer} begins at step {step} again, so the job would never end"
            task.stop("no-resume", message, *advice)
    _note(step=step, set_up=set_up, folders=folders)


def _end(token, is_early):
    if warning.IS_ON and not (is_early and warning.signal_taken()):
        warning.unfinished.discard(token)
        _note(ended=True)


def _deciding():
    checkpoints.trainers.append(True)
    try:
        yield
    finally:
        checkpoints.trainers.pop()


def watch_lightning(module):
    named = {}  # by trainer, the ModelCheckpoints that were given a folder

    @_around(module.Trainer, "fit")
    def _(self, *_, **__):
        _check_ranks("Lightning", self.world_size, _lightning_ranks("PL_TRAINER"))
        named[id(self)] = {id(saver) for saver in self.checkpoint_callbacks if getattr(saver, "dirpath", None)}
        yield from _deciding()

    @_around(module.Trainer, "_run_stage")
    def _(self):
        is_fit = self.training
        warning.unfinished.add(id(self))  # on TERM, it leaves through an exception
        with contextlib.suppress(Exception):
            if is_fit:
                _lightning_begins(self, named.pop(id(self), ()))
        yield
        if is_fit:
            _end(id(self), is_early=self.should_stop)
        else:
            warning.unfinished.discard(id(self))


def _lightning_begins(trainer, named):
    savers = [saver for saver in trainer.checkpoint_callbacks if getattr(saver, "dirpath", None)]
    start = str(trainer.ckpt_path or "")
    folders = [saver.dirpath for saver in savers] + [trainer.default_root_dir] * ("hpc_ckpt_" in start)
    if start and os.path.dirname(os.path.realpath(start)) in map(os.path.realpath, folders):
        checkpoints.going_on_from(start)
    for saver in savers:
        if id(saver) in named and (saver.save_top_k or saver.save_last):
            checkpoints.saving(f"{saver.dirpath}/{saver.filename or ''}*.ckpt")
    _begin("Lightning", trainer.global_step, [str(saver.dirpath) for saver in savers], _LIGHTNING_RESUMES)


def watch_fabric(module):
    @_around(module.Fabric, "setup")
    def _(self, module, *optimizers, **_):
        yield optimizers and _check_ranks("Fabric", self.world_size, _lightning_ranks("LT"))

    @_around(module.Fabric, "setup_optimizers")
    def _(self, *_):
        yield _check_ranks("Fabric", self.world_size, _lightning_ranks("LT"))


def watch_transformers(module):
    _around(module.Trainer, "train")(lambda *_, **__: _deciding())

    @_around(module.CallbackHandler, "on_train_begin")
    def _(self, args, state, *_, **__):
        warning.unfinished.add(id(self))
        _check_ranks("the Trainer", args.world_size, _TRAINER_RANKS)
        if state.global_step:
            checkpoints.going_on_from(f"{args.output_dir}/checkpoint-{state.global_step}")
        if args.save_strategy != "no" or getattr(args, "enable_jit_checkpoint", False):
            checkpoints.saving(f"{args.output_dir}/checkpoint-*")
        yield _begin("the Trainer", state.global_step, [str(args.output_dir)], _TRAINER_RESUMES)

    @_around(module.CallbackHandler, "on_train_end")
    def _(self, args, state, *_, **__):
        yield _end(id(self), is_early=state.global_step < state.max_steps)
