"""A @hydra.main app, and a callback, that append all that they are given to the file in $EVENTS."""

import json
import os
import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

OmegaConf.register_new_resolver("token", lambda: os.urandom(8).hex(), use_cache=True)


def note(event, **facts):
    with open(os.environ["EVENTS"], "a") as file:
        file.write(json.dumps({"event": event, **facts}, default=str) + "\n")


class Witness(Callback):
    def on_run_start(self, config, **_):
        note("on_run_start")

    def on_run_end(self, config, **_):
        note("on_run_end")

    def on_multirun_start(self, config, **_):
        note("on_multirun_start", started=[config.started, config.token])

    def on_multirun_end(self, config, **_):
        note("on_multirun_end")

    def on_job_start(self, config, **_):
        note("on_job_start", job=config.hydra.job.num)

    def on_job_end(self, config, job_return, **_):
        note("on_job_end", job=config.hydra.job.num, status=job_return.status, overrides=job_return.overrides)


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    own = OmegaConf.to_container(HydraConfig.get())
    facts = {"config": OmegaConf.to_container(config, resolve=True), "hydra": own, "cwd": os.getcwd()}
    note("job", job=own["job"]["num"], set=os.environ.get("SET"), **facts)
    assert config.lr >= 0


if __name__ == "__main__":
    if "--more" in sys.argv:
        sys.argv.remove("--more")
        sys.argv.append("+more=1")
    main()
