# Your own images: a folder for each class, or a table of labels. Null is inferred; see docs/your-images.md.
kind: folder
path: ???
name: null  # the folder's name
image_size: 64
test_share: 0.2  # split off when there is no test split
train: null  # a folder below path, such as seg_train, fold_* or CLASS/images
test: null
labels: null  # a CSV file
image_column: null
label_column: null
split_column: null
white_level: null  # the 16-bit value that becomes 255
allow_partial: false  # go on without classes and rows that have no image
