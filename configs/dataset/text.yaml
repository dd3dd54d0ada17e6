# @package _global_
# Your own text: a file, or a folder of them. See docs/text.md.
defaults:
  - override /augment: null

dataset:
  kind: text
  path: ???
  name: null  # that of the file or folder
  context: 128  # bytes in a window
  files: null  # the files of a folder to read, such as *.txt. If null, all of them
  test: null  # the files that are the test text, or none
  test_share: 0.1  # without such files, the end of the text is set aside

epochs: 1
batch_size: 32

# These apply only to images.
label_smoothing: null
model: {patch_size: null, readout: null, readout_init: null, drop_path: null}
