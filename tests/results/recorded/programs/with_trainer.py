"""The Transformers Trainer, which ends as the library's example scripts do."""

import argparse
import json

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
lr = parser.parse_args().lr
steps = {"max_steps": 8, "logging_steps": 1, "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
args = TrainingArguments(f"trained/{lr}", learning_rate=lr, load_best_model_at_end=True, report_to="none", **steps)
config = GPT2Config(vocab_size=16, n_embd=4, n_layer=1, n_head=1, n_positions=4)
texts = [{"input_ids": [i, i, 1, 2], "labels": [i, i, 1, 2]} for i in range(16)]
trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=texts[:8], eval_dataset=texts[8:])
trainer.save_metrics("train", trainer.train().metrics)
trainer.save_state()
trainer.save_metrics("eval", final := trainer.evaluate())
print("\nTOLD", json.dumps({"trainer": [args.output_dir, final]}))
