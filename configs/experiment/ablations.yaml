# @package _global_
# oqc sweep ablations: 72 runs at the paper's size, 32 of them shared with the cifar100 study.
# It needs a GPU; docs/studies.md gives the cost.
# Its table, once it has runs: results/studies/ablations.md
study:
  description: What the gain on CIFAR-100 depends on, changing one part at a time.
  paper_protocol: true
  seeds: [0, 1, 2]  # five for the rows of a contrast
  baseline: afbo
  rows:
    afbo: {overrides: [ffn=afbo], seeds: [0, 1, 2, 3, 4]}
    oqc_full: {overrides: [ffn=oqc_full], seeds: [0, 1, 2, 3, 4]}
    oqc_lr: {overrides: [ffn=oqc_lr], seeds: [0, 1, 2, 3, 4]}
    # Projection. Without it the two spaces are one and the same function, so one row serves both.
    oqc_full_unprojected: {overrides: [ffn=oqc_full, ffn.project=false], seeds: [0, 1, 2, 3, 4]}
    # Gate
    oqc_lr_fixed_gate: [ffn=oqc_lr, ffn.gate=fixed]
    oqc_static: [ffn=oqc_static]
    oqc_dynamic: [ffn=oqc_dynamic]
    # Feature
    oqc_lr_linear: {overrides: [ffn=oqc_lr, ffn.feature=linear], seeds: [0, 1, 2, 3, 4]}
    # Spatial
    afbo_no_spatial: {overrides: [ffn=afbo, ffn.spatial=false], seeds: [0, 1, 2, 3, 4]}
    oqc_lr_no_spatial: [ffn=oqc_lr, ffn.spatial=false]
    # Host × readout, each with and without the complement
    mlp: [ffn=mlp]
    swiglu: [ffn=swiglu]
    oqc_lr_on_mlp: [ffn=oqc_lr, ffn.host=mlp]
    oqc_lr_on_swiglu: [ffn=oqc_lr, ffn.host=swiglu]
    mlp_last: [ffn=mlp, model.readout=last]
    swiglu_last: [ffn=swiglu, model.readout=last]
    afbo_last: [ffn=afbo, model.readout=last]
    oqc_lr_on_mlp_last: [ffn=oqc_lr, ffn.host=mlp, model.readout=last]
    oqc_lr_on_swiglu_last: [ffn=oqc_lr, ffn.host=swiglu, model.readout=last]
    oqc_lr_last: [ffn=oqc_lr, model.readout=last]
  contrasts:
    - [oqc_full, oqc_full_unprojected]
    - [oqc_lr, oqc_lr_linear]
    - [afbo, afbo_no_spatial]
