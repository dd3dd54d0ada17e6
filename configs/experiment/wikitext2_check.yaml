# @package _global_
# The same run as `python train.py ffn=oqc_dynamic dataset=wikitext2 model=compact`.
defaults:
  - override /model: compact
  - override /dataset: wikitext2

study:
  description: A check that the default recipe for text learns.
  seeds: [0]
  baseline: oqc_dynamic
  rows:
    oqc_dynamic: [ffn=oqc_dynamic]
