"""Small trainings that go on from what they find in `out`. Each prints the steps that it takes."""

import os
import shutil
import signal
import sys
from pathlib import Path

import lightning
import torch
import transformers

given = dict(word.split("=", 1) for word in sys.argv[2:])
out, steps = Path(given["out"]), int(given.get("steps", 2))
out.mkdir(parents=True, exist_ok=True)


def take_step(step):
    print("step", step)
    if str(step) == given.get("warn_at"):  # as rank.sh does
        ranks = Path(os.environ["EXPCOMPILE_UNIT_DIR"], "ranks")
        (ranks / "time_up").write_text(os.environ["SLURM_RESTART_COUNT"])
        (ranks / "0.warned").write_text(f"TERM {os.getpid()}\n")
        os.kill(os.getpid(), signal.SIGTERM)
        return True
    return False


def by_hand():
    model, first = torch.nn.Linear(1, 1), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if not (out / "data.pt").exists():
        torch.save({"x": torch.ones(2), "params": {"steps": 5}}, out / "data.pt")
    torch.load(out / "data.pt")
    if "teacher" in given:
        torch.load(Path(given["teacher"].removeprefix("of-"), "net.pt"))
    file = out / given.get("copy", "net.pt")
    if (start := Path(given.get("start", file))).exists():
        saved = torch.load(shutil.copy(start, out / "scratch") if "copy" in given else start)
        first = saved.get("step", 0)
        if "optimizer" in saved:
            optimizer.load_state_dict(saved["optimizer"])
    for step in range(first + 1, steps + 1):
        optimizer.step()
        take_step(step)
        more = {} if "no_optimizer" in given else {"optimizer": optimizer.state_dict()}
        saved = {"step": step, "model": model.state_dict(), **more}
        torch.save(saved["model"] if "only_weights" in given else saved, out / "draft")
        os.replace(out / "draft", file)


def with_a_warm_start():
    """Its first run trains the base. Later ones find that, and tune it."""
    model, base = torch.nn.Linear(1, 1), out / "base.ckpt"
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if is_warm := base.exists():
        model.load_state_dict(torch.load(base)["model"])
    for step in range(1, steps + 1) if given.get("is_training") != "0" else ():
        optimizer.step()
        take_step(step)
        saved = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(saved, out / "tuned.ckpt" if is_warm else base)


def with_early_stopping():
    if "backup" in given:
        shutil.copy(out / "best.pt", out / "before")
        shutil.make_archive(out.with_name(out.name + "-before"), given["backup"], out)
    if "teacher" not in given:
        torch.save(torch.nn.Linear(1, 1).state_dict(), out / "best.pt")
    if "reload" in given:
        torch.load(out / "best.pt")
    take_step(1)


def testing():
    torch.load(out / "best.pt")
    take_step("test")


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        take_step(self.global_step + 1)
        return self.weight * 1

    def test_step(self, batch):
        take_step("test")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


def with_lightning():
    saver = lightning.pytorch.callbacks.ModelCheckpoint(out, save_last=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=steps, callbacks=[saver], **quiet)
    trainer.fit(Module(), [0], ckpt_path=None if "afresh" in given else given.get("start", "last"))
    if "warn_at" in given:
        trainer.test(Module(), [0], verbose=False)


def with_fabric():
    model = torch.nn.Linear(1, 1)
    lightning.Fabric(accelerator="cpu").setup(model, torch.optim.SGD(model.parameters(), lr=1))
    take_step(1)


class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}


def with_transformers():
    class Steps(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **others):
            if take_step(state.global_step):
                jit.jit_manager.is_checkpoint_requested = True  # which a timer does three seconds later

    options = {"max_steps": steps, "enable_jit_checkpoint": True, "dataloader_pin_memory": False, "disable_tqdm": True}
    args = transformers.TrainingArguments(str(out), **options)
    trainer = transformers.Trainer(Model(1, 1), args, train_dataset=[{"x": [1.0]}], callbacks=[Steps()])
    (jit,) = (one for one in trainer.callback_handler.callbacks if hasattr(one, "jit_manager"))
    if "own_handler" in given:
        signal.signal(signal.SIGTERM, lambda *_: given.clear())
    found = given.get("start") or transformers.trainer_utils.get_last_checkpoint(out)
    trainer.train(resume_from_checkpoint=None if "afresh" in given else found)


if "group" in given:  # as accelerate makes one, even where it leaves each rank alone
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
globals()[sys.argv[1]]()
