# Needs the wandb extra. Tables never depend on it.
name: wandb
project: oqc
entity: null
mode: online  # or offline
