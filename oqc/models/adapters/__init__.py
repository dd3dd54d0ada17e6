"""Adapters in any transformer.

`towers` finds the blocks and `sublayers` the places within one; `insert` fills those that a `recipe` asks for; `heads`
says what else trains. `calls` and `files` are what users see, and the trainer calls `insert` too.
"""
