"""The subcommands, and the help that lists them."""

COMMANDS = {
    "fit": "Train, test the best epoch, and write a run folder.",
    "auto": "Try many models within a time limit, and test the best one on validation.",
    "compare": "Run several configs with several seeds, and sum up their test scores.",
    "check": "Look for leaks and wrong messages in a few batches. It takes the options of fit.",
    "validate": "Score a checkpoint on the validation split.",
    "test": "Score a checkpoint on the test split.",
    "predict": "Write a checkpoint's predictions to a CSV or Parquet file.",
    "explain": "Write a page with the edges and features that one prediction rests on.",
    "export": "Write a checkpoint's model as a .pt2 or ONNX file, which runs without this package.",
    "serve": "Answer HTTP requests with a checkpoint's predictions.",
    "convert": "Write a dataset as a store of memory-mapped arrays.",
    "plugins": "List the installed datasets, samplers, tasks, encoders and other plugins.",
}

USAGE = """\
usage: lightning-gnn COMMAND [options]

Train graph neural networks with PyTorch Lightning.

commands:
{commands}

examples:
  lightning-gnn fit
  lightning-gnn fit --data.dataset pyg --data.dataset.name Planetoid/Cora --model.encoder gcn
  lightning-gnn auto --time_limit 60 --out runs/best
  lightning-gnn check --model.encoder gat --data.sampler neighbor
  lightning-gnn predict --ckpt_path runs/gcn-1/best.ckpt --output predictions.csv

help:
  lightning-gnn fit --help                        all options of a command
  lightning-gnn fit --model.encoder.help grand    the options of a plugin
  lightning-gnn fit --print_config                the settings as YAML, for --config
"""
