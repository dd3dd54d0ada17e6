# scikit-learn's handwritten digits. Needs no download.
kind: digits
name: digits
image_size: 8
