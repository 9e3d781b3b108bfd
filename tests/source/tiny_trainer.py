"""A small Trainer script. With one switch off, its first start waits in step 2 until it is told to save."""

import os
import time
from dataclasses import dataclass, field

from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


@dataclass
class ModelArguments:
    width: int = field(metadata={"help": "The size of an embedding."})
    layers: int = 1


class Notes(TrainerCallback):
    def on_step_end(self, args, state, control, model, **others):
        restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
        weights = sum(parameter.sum().item() for parameter in model.parameters())
        with open(f"{args.output_dir}/steps{args.process_index}.txt", "a") as notes:
            print(restarts, state.global_step, args.world_size, weights, file=notes)
        if restarts == "0" and state.global_step == 2 and not args.remove_unused_columns:
            (manager,) = (c.jit_manager for c in trainer.callback_handler.callbacks if hasattr(c, "jit_manager"))
            while not manager.is_checkpoint_requested:
                time.sleep(0.2)


model_args, args = HfArgumentParser((ModelArguments, TrainingArguments)).parse_args_into_dataclasses()
config = GPT2Config(vocab_size=16, n_embd=model_args.width, n_layer=model_args.layers, n_head=1, n_positions=4)
texts = [{"input_ids": [i, i, 1, 2], "labels": [i, i, 1, 2]} for i in range(16)]
trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=texts, callbacks=[Notes()])
if args.do_train:
    os.makedirs(args.output_dir, exist_ok=True)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
    with open(f"{args.output_dir}/arguments{args.process_index}.json", "w") as saved:
        saved.write(args.to_json_string())
