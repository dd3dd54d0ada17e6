"""Adapters in any transformer.

`towers` finds the blocks and `sublayers` the places within one; `insert` fills those that a `recipe` asks for; `heads`
says what else trains, and `notes` what to save. `calls`, `files` and `describe` are what users see. The trainer calls
`insert` too.
"""
