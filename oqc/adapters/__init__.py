"""Adapters for any transformer.

Users call `calls`, `switching`, `files`, `loading`, `merging`, `bottleneck` and `describe`, which all work on the
model's `tasks`. The trainer calls `backbone`, and its configs use `options`, which needs no torch. Adding adapters
takes three steps:

1. `towers` and `blocks` find the transformer blocks and their sublayers. They look at the model's `structure`, run
   small `trials`, and consult the table of `families` for the rest.
2. `choose` selects the layers and the bottleneck sizes that the call's `recipe` asks for.
3. `insert` builds the adapters of `modules`, and `attach` connects them to the model.
"""
