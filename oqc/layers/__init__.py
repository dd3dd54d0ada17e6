"""The mathematics: hosts, complement, gates and adapters. Imports torch alone."""
