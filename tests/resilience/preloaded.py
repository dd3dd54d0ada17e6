"""What the fork server imports once, so that no process of a test has to."""

import gc

import sklearn.datasets  # noqa: F401
import torch._dynamo  # noqa: F401

import oqc.sweep.run  # noqa: F401
import tests.resilience.harness

tests.resilience.harness.small(".")  # Hydra finds its plugins
gc.freeze()  # else each process's collector walks, and so copies, all of this
