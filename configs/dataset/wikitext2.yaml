# @package _global_
defaults: [text, _self_]

dataset:
  kind: wikitext2
  name: wikitext2
  path: null  # a folder or archive of the dataset. If null, data_dir is searched
  test_share: null
