# Your own images, in a folder for each class.
kind: folder
path: ???
name: null  # the folder's name
image_size: 64
test_share: 0.2  # split off when there is no val or test folder
