# Your own images: a folder for each class, or a table of labels. See docs/your-images.md.
# Where a key below is null and the data needs it, oqc stops and prints the possible values.
kind: folder
path: ???
name: null  # the folder's name
image_size: 64
test_share: 0.2  # set aside when there is no test split
train: null  # a folder below path, such as seg_train, fold_* or CLASS/images
test: null  # the same, or none
exclude: null  # names of files or folders to leave out, such as *_mask.png
labels: null  # a CSV file, or a list of them
image_column: null
label_column: null
split_column: null
group_column: null  # a column such as patient_id, FOLDER, or none. A split never divides a group
white_level: null  # the 16-bit value that becomes 255
allow_partial: false  # go on without classes and rows that have no image
