"""A download or a copy -> its layout -> one cached array (`prepare`); then subsets, batches and augmentation."""
